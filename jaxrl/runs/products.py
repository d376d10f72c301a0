"""What a run leaves once it has finished, beside its records."""

from PIL import Image

from jaxrl.agents.pretraining import Pretraining
from jaxrl.runs import encoders, files, metrics
from jaxrl.runs.folder import Folder
from jaxrl.runs.population import Population
from jaxrl.runs.run import Run
from jaxrl_envs.lane import Lane


def write(folder: Folder, population: Population, with_curve: bool) -> None:
    """The curve comes last, since it is taken to show that all of them are there."""
    agent, env = population.base.agent, population.base.env.for_evaluation().unwrapped
    if (
        isinstance(agent, Pretraining)
        and folder.read_summary()["members"][0]["status"] == "finished"
    ):
        assert isinstance(env, Lane)
        policy = Run(folder.path, population.base.code).policy().parameters
        encoders.write(folder.encoder, agent.frozen(policy))
        if (sheet := agent.sheet(policy, env)) is not None:
            with files.replacing(folder.path / "reconstructions.png") as file:
                Image.fromarray(sheet).save(file, "PNG")
    if with_curve:
        from jaxrl.runs import curve  # Matplotlib is slow to import

        columns = metrics.as_columns(metrics.read_rows(folder.metrics))
        curve.draw(folder.curve, columns, population.title)
