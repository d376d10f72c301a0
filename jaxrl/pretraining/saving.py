"""What a pretraining run leaves once it has finished: its encoder, and a picture of its work."""

from PIL import Image

from jaxrl import files
from jaxrl.agents.abilities import LearnsEncoder
from jaxrl.config import Population, encoders
from jaxrl.storage import Folder, Run


def save_encoder(population: Population, folder: Folder, staged: Folder) -> None:
    agent, env = population.base.agent, population.base.env.for_evaluation()
    if not isinstance(agent, LearnsEncoder):
        return
    if 0 not in (run := Run(folder.path, population.base.code)).progress_of(0).diverged_at:
        policy = run.policy(0).parameters
        encoders.write(staged.encoder, agent.frozen(policy))
        if (sheet := agent.sheet(policy, env.unwrapped)) is not None:
            with files.replacing(staged.path / "reconstructions.png") as file:
                Image.fromarray(sheet).save(file, "PNG")
