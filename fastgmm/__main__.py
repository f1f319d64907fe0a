"""``python -m fastgmm`` is the ``fastgmm`` command."""

from fastgmm.cli.main import run

if __name__ == "__main__":
    run()
