"""Board games for two."""

from jaxrl_envs.games.connect_four import ConnectFour
from jaxrl_envs.games.game import Game
from jaxrl_envs.games.tic_tac_toe import TicTacToe

__all__ = ["ConnectFour", "Game", "TicTacToe"]
