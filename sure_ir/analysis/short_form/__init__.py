"""From the short form to the lean form, by way of variables whose bodies still hold whole reductions."""
