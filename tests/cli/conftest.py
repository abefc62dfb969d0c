import pytest

from benchmarl.cli import main


@pytest.fixture
def benchmarl(capsys):
    """Runs the command in this process, and returns what it printed."""

    def call(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return call


@pytest.fixture
def refusal(benchmarl, capsys):
    """Runs a command that must fail, and returns its one line."""

    def call(*arguments):
        with pytest.raises(SystemExit) as caught:
            benchmarl(*arguments)
        assert caught.value.code == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return call
