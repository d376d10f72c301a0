"""Learning algorithms, one a file."""

ALGORITHMS = {
    "q_learning": "jaxrl.agents.tabular:QLearning",
    "dqn": "jaxrl.agents.dqn:DQN",
    "pqn": "jaxrl.agents.pqn:PQN",
    "ppo": "jaxrl.agents.ppo:PPO",
    "ddpg": "jaxrl.agents.ddpg:DDPG",
    "td3": "jaxrl.agents.ddpg:td3",
    "sac": "jaxrl.agents.sac:SAC",
    "alphazero": "jaxrl.agents.alphazero:AlphaZero",
    "imitation": "jaxrl.pretraining.imitation:Imitation",
    "supervised": "jaxrl.pretraining.supervised:Supervised",
    "vae": "jaxrl.pretraining.vae:VAE",
}
