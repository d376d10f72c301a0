from .agents.agent import Agent as Agent
from .agents.agent import Clock as Clock
from .api import UsageError as UsageError
from .api.building import build as build
from .api.evaluation import evaluate as evaluate
from .api.exporting import export as export
from .api.inspection import load as load
from .api.inspection import open_run as open_run
from .api.inspection import render as render
from .api.playing import gtp as gtp
from .api.playing import play as play
from .api.reporting import report as report
from .api.rerunning import Rerun as Rerun
from .api.rerunning import rerun as rerun
from .api.sweeping import sweep as sweep
from .api.training import pretrain as pretrain
from .api.training import resume as resume
from .api.training import train as train
from .bench.running import benchmark as benchmark
from .engine.hosts import join_hosts as join_hosts
from .engine.job import Job as Job
from .storage import Policy as Policy
from .storage import Run as Run
from .sweeps.comparison import Comparison as Comparison
from .sweeps.results import Sweep as Sweep
from .training.recorder import StopTraining as StopTraining

__version__: str
