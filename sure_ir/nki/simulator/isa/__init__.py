"""The instructions of `nki.isa`, under the API's own signatures.

Each one checks its operands, charges its cost, and then computes, unless only shapes are being followed.
"""
