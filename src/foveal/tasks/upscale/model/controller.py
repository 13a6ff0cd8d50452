"""The paper's curriculum reinforcement learning, implemented as REINFORCE on the loss weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_EPISODE_STEPS = 20
_ACTION_STD = 0.5  # actions are natural logarithms of the factors
_LEARNING_RATE = 0.15
_REWARD_DECAY = 0.8  # of the running mean and variance
_MAX_LOG_FACTOR = 3.0  # a weight stays within a factor of about 20 of its initial value


class Controller(nn.Module):
    """A Gaussian policy over two factors: on the feedback loss, and on the artifact penalty.

    An episode trains with one action, and its reward is the gain in a score on held-out patches.
    All state is in buffers, so that checkpoints include the policy.
    """

    policy: Tensor
    action: Tensor
    rewards: Tensor  # their running mean and variance
    score: Tensor
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("policy", "action", "rewards"):
            self.register_buffer(name, torch.zeros(2))
        self.register_buffer("score", torch.zeros(()))
        self.register_buffer("steps", torch.tensor(0))

    def get_factors(self) -> Tensor:
        # Outside training they are 1, which keeps logged losses comparable.
        return self.action.exp() if self.training else torch.ones_like(self.policy)

    @torch.no_grad()
    def advance_episode(self, step: int, compute_score: Callable[[], Tensor]) -> None:
        """If an episode ends before `step`, update the policy and sample the next action."""
        if step % _EPISODE_STEPS:
            return
        score = compute_score()
        if step:
            self._update_policy(score - self.score)
        self.score.copy_(score)
        self.action.copy_(self.policy + _ACTION_STD * torch.randn_like(self.policy))
        self.steps.fill_(step)

    def _update_policy(self, reward: Tensor) -> None:
        deviation = reward - self.rewards[0]
        self.rewards.lerp_(torch.stack([reward, deviation.square()]), 1 - _REWARD_DECAY)
        advantage = deviation / (self.rewards[1].sqrt() + 1e-8)
        self.policy += _LEARNING_RATE * advantage * (self.action - self.policy)
        self.policy.clamp_(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
