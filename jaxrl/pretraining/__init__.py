"""What is trained before an agent is: encoders of camera frames, and imitation of games."""

KINDS = ("imitation", "supervised", "vae")
