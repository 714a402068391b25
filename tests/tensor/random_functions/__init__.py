"""Random tensor functions, checked against the same source run by NumPy.

Every value is a small whole number, so the answers are exact in any order of summation. Rounded
values appear only inside expressions that must come out exact, such as a value minus its maximum.
`cd tests && python -m tensor.random_functions FIRST END` checks more seeds than the tests do.
"""
