import pytest

torch = pytest.importorskip("torch")

from pytest_llmeval.models.local.encoders import prepacked  # noqa: E402


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_prepacked_layer_gives_pytorchs_values_on_any_shape(has_bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(48, 35, bias=has_bias)
    ours = prepacked(layer.weight, layer.bias)
    with torch.inference_mode():
        whole = torch.randn(3, 70, 48)
        for rows in (whole, whole[0], whole[:1, :1], whole[:, 0], whole.transpose(0, 1)):
            torch.testing.assert_close(ours(rows), layer(rows), atol=1e-5, rtol=0)
