"""Speed and accuracy, measured. `python -m benchmarks` runs the speed comparisons."""

from permway.cli.process import configure_process

configure_process()  # as the command line does; benchmarks also import the dependencies directly
