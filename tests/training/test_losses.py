import pytest
import torch
from safetensors.torch import load_file

from pointsmith.training.losses import cross_entropy, lovasz


@pytest.mark.reference
@pytest.mark.parametrize("loss", [cross_entropy, lovasz])
def test_losses_and_gradients_equal_the_authors(shared, loss):
    tensors = load_file(shared / "reference/losses.safetensors")
    logits = tensors["input.logits"].requires_grad_()
    value = loss(logits, tensors["input.label"][:, None] == torch.arange(logits.shape[1]))
    torch.testing.assert_close(value[None], tensors[f"output.{loss.__name__}"])
    torch.testing.assert_close(
        *torch.autograd.grad(value, logits), tensors[f"output.{loss.__name__}_grad"], atol=1e-7, rtol=1e-3
    )


@pytest.mark.parametrize("loss", [cross_entropy, lovasz])
def test_no_labels_give_a_zero_that_backpropagates(loss):
    logits = torch.randn(9, 3, requires_grad=True)
    value = loss(logits, torch.zeros(9, 3, dtype=torch.bool))
    value.backward()
    assert value == 0
    assert logits.grad.abs().max() < 1e-6


def test_a_set_of_labels_asks_only_for_one_of_them():
    logits, either = torch.tensor([[0.2, 0.3, 0.5]]).log(), torch.tensor([[True, True, False]])
    torch.testing.assert_close(cross_entropy(logits, either), torch.tensor(2.0).log())
    certain = 50 * torch.eye(3)
    allowed = torch.tensor([[True, False, False], [True, True, False], [False, False, True]])
    assert lovasz(certain, allowed) < 1e-6
    assert lovasz(certain[[0, 2, 2]], allowed) == pytest.approx(0.25)
