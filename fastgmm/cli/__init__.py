"""The ``fastgmm`` command.

NumPy, Arrow and the estimators are imported only inside functions, so that ``--help`` and usage
errors answer at once.
"""
