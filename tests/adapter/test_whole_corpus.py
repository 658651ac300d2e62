"""Indexing and asking 50 documents, each time in a new process."""

import pytest

from support.processes import in_new_process
from tiered_cache import Cache


def with_langchain(url, disk, texts, questions):
    from langchain_core.documents import Document
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnablePassthrough
    from langchain_core.vectorstores import InMemoryVectorStore

    from langchain_tiered_cache import cached
    from support.models import chat_model, embedder
    from tiered_cache import Cache

    cache = Cache(disk=disk)
    documents = [Document(text, metadata={"source": id}) for id, text in texts.items()]
    store = InMemoryVectorStore.from_documents(documents, cached(embedder(url, "langchain"), cache))
    context = store.as_retriever(search_kwargs={"k": 1}) | (lambda found: found[0].page_content)
    prompt = ChatPromptTemplate.from_template("{context} {question}")
    chain = {"context": context, "question": RunnablePassthrough()} | prompt | chat_model(url)
    chain = cached(chain | StrOutputParser(), cache, name="docs", ttl=600)
    return [chain.invoke(question) for question in questions]


def with_llamaindex(url, disk, texts, questions):
    from llama_index.core import Document, Settings, VectorStoreIndex

    from llamaindex_tiered_cache import cached
    from support.models import embedder, index_llm
    from tiered_cache import Cache

    cache = Cache(disk=disk)
    Settings.llm, Settings.embed_model = index_llm(url), cached(embedder(url, "llamaindex"), cache)
    index = VectorStoreIndex.from_documents([Document(text=t, id_=id) for id, t in texts.items()])
    engine = cached(index.as_query_engine(similarity_top_k=1), cache, name="docs", ttl=600)
    return [str(engine.query(question)) for question in questions]


@pytest.mark.parametrize("application", [with_langchain, with_llamaindex])
def test_only_what_changed_is_paid_for_again(application, provider, disk):
    texts = {f"doc-{n}": f"Document {n}." for n in range(50)}
    questions = [texts[f"doc-{n}"] for n in (3, 7, 9)]  # the provider's vectors match equal texts

    seeds = iter("123")

    def run():
        provider.embedded.clear(), provider.requests.clear()
        answers = in_new_process(
            application, provider.url, disk, texts, questions, PYTHONHASHSEED=next(seeds)
        )
        return answers, len(provider.embedded), provider.calls

    answers, *paid = run()
    assert paid == [53, 3]
    assert run() == (answers, 0, 0)
    texts["doc-7"] = "Document 7, revised."
    Cache(disk=disk).invalidate(tag="doc-7")
    revised, *paid = run()
    assert paid == [1, 1]
    assert [old == new for old, new in zip(answers, revised, strict=True)] == [True, False, True]
