import math
import tracemalloc

import numpy as np
import pytest
import torch

from tepin_spec.errors import InputError
from tepin_verif.golden import Agreement, Verdict, compare, gate, load_twin, perplexity, twin, twin_logits
from tepin_verif.golden.checkpoint import teacher_forced
from tepin_verif.golden.fake_quant import round_bf16


def test_metrics_of_a_case_worked_on_paper():
    golden = np.log([[0.75, 0.25], [0.75, 0.25], [0.25, 0.75]])
    other = np.log([[0.75, 0.25], [0.4, 0.6], [0.25, 0.75]]) + 1000
    result = compare(golden, other, [1, 0, 1])
    assert result.kl == pytest.approx((0.75 * math.log(0.75 / 0.4) + 0.25 * math.log(0.25 / 0.6)) / 3)
    assert result.top1 == 2 / 3
    assert result.golden_perplexity == pytest.approx((0.75 * 0.25) ** -0.5)
    assert result.perplexity == pytest.approx((0.75 * 0.6) ** -0.5)
    assert result.perplexity / result.golden_perplexity == pytest.approx((0.25 / 0.6) ** 0.5)


def test_large_logits_match_pytorch_in_less_memory_than_one_copy():
    rng = np.random.default_rng(0)
    golden = 3 * rng.standard_normal((333, 49152), dtype=np.float32)
    other, ids = golden + rng.standard_normal(golden.shape, dtype=np.float32), rng.integers(49152, size=333)
    tracemalloc.start()
    result = compare(golden, other, ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    expected, actual = (torch.from_numpy(logits).log_softmax(-1) for logits in (golden, other))
    kl = torch.nn.functional.kl_div(actual, expected, reduction="batchmean", log_target=True)
    loss = torch.nn.functional.nll_loss(actual[:-1], torch.from_numpy(ids[1:]))
    assert (result.kl, result.perplexity) == pytest.approx((kl.item(), loss.exp().item()), rel=1e-4)
    assert peak < golden.nbytes


def test_one_token_has_no_perplexity():
    assert math.isnan(perplexity(np.zeros((1, 4)), [2]))


@pytest.mark.parametrize(
    ("shape", "ids", "message"),
    [((2, 5), [0, 1], "golden's shape"), ((2, 4), [0], "a row for each"), ((2, 4), [0, -1], "from 0 to 3")],
)
def test_logits_and_tokens_that_do_not_fit_are_refused(shape, ids, message):
    with pytest.raises(InputError, match=message):
        compare(np.zeros((2, 4)), np.zeros(shape), ids)


@pytest.mark.parametrize(
    ("twin_kl", "chip_kl", "passed"),
    [(1, 1.25, True), (1, 1.251, False), (0, 1e-4, True), (0, 1.01e-4, False)],
)
def test_the_bound(twin_kl, chip_kl, passed):
    assert Verdict(Agreement(chip_kl, 1, 1, 1), Agreement(twin_kl, 1, 1, 1)).passed == passed


@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("run", range(3), ids=["golden", "twin", "chip"])
def test_a_logit_that_is_not_finite_fails_the_gate(run, special):
    runs = np.zeros((3, 2, 4), dtype=np.float32)
    assert gate(*runs, [0, 1]).passed
    runs[run, 1, 2] = special
    assert not gate(*runs, [0, 1]).passed


@pytest.fixture(scope="module", params=["bf16", "mxfp8", "mxfp4-ffn", "mxfp4"])
def judge(request, llama, tokens, golden):
    """Gates a stand-in for the chip: a second twin, which `change` alters."""
    reference = twin_logits(llama, tokens, request.param)

    def run(change):
        model = load_twin(llama, request.param)
        change(model)
        return gate(golden, reference, teacher_forced(model, torch.tensor([tokens])), tokens)

    return run


def test_the_gate_passes_a_chip_that_rounds_before_softmax_divides(judge, monkeypatch):
    def divide_last(probabilities, value):
        weights = probabilities / probabilities.amax(-1, keepdim=True)
        return round_bf16(weights) @ round_bf16(value) / weights.sum(-1, keepdim=True)

    verdict = judge(lambda _: monkeypatch.setattr(twin, "attention_output", divide_last))
    assert verdict.chip.kl != verdict.twin.kl
    assert verdict.passed


def wrong_rope_base(model):
    model.model.rotary_emb.inv_freq **= 1.25


def no_causal_mask(model):
    model.model.layers[0].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True
    )


def norm_weights_ignored(model):
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.fill_(1)


@pytest.mark.parametrize("fault", [wrong_rope_base, no_causal_mask, norm_weights_ignored])
def test_the_gate_fails_a_planted_fault(judge, fault):
    verdict = judge(fault)
    assert verdict.chip.kl > verdict.bound
    assert not verdict.passed


def test_the_floor_does_not_hide_truncation_to_bf16(llama, tokens, golden, monkeypatch):
    def truncate(x):
        return (x.view(torch.int32) & -0x10000).view(torch.float32)

    reference = twin_logits(llama, tokens, "bf16")
    monkeypatch.setattr(twin, "round_bf16", truncate)
    chip = twin_logits(llama, tokens, twin.Precision(truncate, truncate, truncate))
    assert not gate(golden, reference, chip, tokens).passed
