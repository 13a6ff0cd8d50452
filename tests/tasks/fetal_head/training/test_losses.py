import torch

from foveal.tasks.fetal_head.inference.views import View
from foveal.tasks.fetal_head.training.losses import compute_plane_loss, compute_view_loss


def test_compute_view_loss_ignores_inactive_views():
    logits = torch.zeros(1, len(View), requires_grad=True)
    active_views = torch.tensor([view in (View.HEAD, View.OTHER) for view in View])
    compute_view_loss(logits, torch.tensor([View.HEAD]), active_views).sum().backward()
    assert torch.equal(logits.grad[0] != 0, active_views)


def test_compute_plane_loss_accepts_any_candidate():
    losses = compute_plane_loss(5 * torch.eye(4), torch.tensor([[True, True, False, False]] * 4))
    assert torch.isclose(losses[0], losses[1])
    assert losses[2:].min() > losses[0] + 3
