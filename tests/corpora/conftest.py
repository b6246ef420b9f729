import pytest

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.common import ReadSettings


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return str(path)

    return write


@pytest.fixture
def read(write):
    """Writes a file and reads it as a corpus."""

    def read(name, data, **settings):
        return list(open_corpus(write(name, data), ReadSettings(**settings)))

    return read


@pytest.fixture
def refusal(read, tmp_path):
    """The message that refuses a file, without the folder's path."""

    def refusal(name, data, **settings):
        with pytest.raises(BertAttnError) as error:
            read(name, data, **settings)
        message = str(error.value).replace(f"{tmp_path}/", "")
        assert message.count("\n") <= 1
        assert len(message) < 500
        return message

    return refusal
