"""The `array` dialect: `design.py` has its plain data, and `ops.py` its ops."""
