"""Configs in the words of other trainers."""

import pytest

from lcnet import LcnetError
from lcnet.net.config import from_yaml

TRANSFORMER = "model:\n  embedding_size: 64\n  encoder_layers: 2\n  encoder_heads: 4\n  encoder_dff: 96\n"


def test_ergodices_keys_shape_the_net():
    keys = "policy_embedding_size: 48, embedding_style: new, embedding_dense_sz: 16, value_st: true, value_q: true"
    keys += ", soft_policy: true, policy_optimistic_st: true, dropout_rate: 0.1, use_rpe_q: false"
    config = from_yaml(TRANSFORMER + "".join(f"  {key}\n" for key in keys.split(", ")))
    own = "pol_embedding_size: 48, input_embedding: dense, embedding_dense_size: 16, embedding_dff: 96"
    own += ", default_activation: mish, pol_shared_embedding: true"
    plain = from_yaml(TRANSFORMER + "".join(f"  {key}\n" for key in own.split(", ")))
    assert config.body == plain.body
    assert len(config.all_heads) == len(plain.all_heads) + 4


@pytest.mark.parametrize("rest", ["  path: maia\n", "training: {policy_loss_weight: 1, value_loss_weight: 1}\n"])
def test_maias_config_has_no_moves_left_head(rest):
    assert from_yaml(f"model:\n  filters: 64\n  residual_blocks: 6\n  se_ratio: 8\n{rest}").moves_left is None


def test_all_unknown_keys_are_named_with_the_nearest():
    with pytest.raises(LcnetError, match=r"encoder_layer\b.*encoder_layers.*smolgen_gen_size.*smolgen_gen_sz"):
        from_yaml(f"{TRANSFORMER}  encoder_layer: 3\n  smolgen_gen_size: 8\n")


def test_a_layer_that_lc0_lacks_is_named():
    with pytest.raises(LcnetError, match="neither lc0 nor lcnet runs a net with use_rpe_q"):
        from_yaml(f"{TRANSFORMER}  use_rpe_q: true\n")
