"""What a run leaves once it has finished, beside its records."""

from PIL import Image

from jaxrl.agents.pretraining import Pretraining
from jaxrl.runs import encoders, files, metrics
from jaxrl.runs.folder import Folder
from jaxrl.runs.policy import read_policy
from jaxrl.runs.population import Population
from jaxrl.runs.wave import Wave
from jaxrl_envs.lane import Lane


def write(
    staged: Folder, folder: Folder, population: Population, first: Wave, with_curve: bool
) -> None:
    """Make them from `folder` and its `first` wave, and put them in `staged`."""
    agent, env = population.base.agent, population.base.env.for_evaluation().unwrapped
    if isinstance(agent, Pretraining) and 0 not in first.diverged_at:
        assert isinstance(env, Lane)
        policy = read_policy(folder.policy(first), agent, 0).parameters
        encoders.write(staged.encoder, agent.frozen(policy))
        if (sheet := agent.sheet(policy, env)) is not None:
            with files.replacing(staged.path / "reconstructions.png") as file:
                Image.fromarray(sheet).save(file, "PNG")
    if with_curve:
        from jaxrl.runs import curve  # Matplotlib is slow to import

        columns = metrics.as_columns(metrics.read_rows(folder.metrics))
        curve.draw(staged.curve, columns, population.title)
