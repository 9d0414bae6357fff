import pytest

from tepin_verif.golden import gate_tokens, golden_logits, save_random_model


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def tokens(llama):
    return gate_tokens(llama)


@pytest.fixture(scope="session")
def golden(llama, tokens):
    return golden_logits(llama, tokens).logits
