"""One reply, in each provider's wire format. Every reply costs 11 tokens in and 7 out."""

import json
import struct
import zlib

SECRET_HEADER = {"x-request-id": "header-that-must-not-be-stored"}


def respond(request, path, body, reply):
    def edited(sent):
        if reply.edit:
            reply.edit(sent)
        return sent

    streaming = body.get("stream") or "stream" in path.lower()
    for suffixes, whole, events, framing in _DIALECTS:
        if path.endswith(suffixes):
            if not streaming:
                return request.reply(200, edited(whole(body, reply)), SECRET_HEADER)
            kind, frame = framing
            return request.stream(kind, map(frame, map(edited, events(body, reply))))
    raise AssertionError(f"unknown path {path}")


def _ending(reply, stop, tool, length, filtered):
    return {"stop": tool if reply.tool else stop, "length": length, "filter": filtered}[
        reply.ending
    ]


def _chat_shell(body, reply, kind, choices, usage=True):
    cost = {"usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}}
    shell = {"id": f"chatcmpl-{reply.number}", "object": kind, "created": reply.number}
    shell["system_fingerprint"] = None
    return (
        shell | {"model": body.get("model", "azure"), "choices": choices} | (cost if usage else {})
    )


def _chat_ending(reply):
    return _ending(reply, "stop", "tool_calls", "length", "content_filter")


def _chat_call(reply):
    function = {"name": reply.tool[0], "arguments": json.dumps(reply.tool[1])}
    return {"id": f"call_{reply.number}", "type": "function", "function": function}


def chat(body, reply):
    choices = []
    for index in range(body.get("n") or 1):
        message = {"role": "assistant", "content": reply.text + (f" ({index})" if index else "")}
        if reply.tool:
            message |= {"content": None, "tool_calls": [_chat_call(reply)]}
        token = {"token": "This", "logprob": -0.25, "bytes": [84], "top_logprobs": []}
        logprobs = (
            {"content": [token | {"top_logprobs": [token]}]} if body.get("logprobs") else None
        )
        choice = {"index": index, "message": message, "logprobs": logprobs}
        choices.append(choice | {"finish_reason": _chat_ending(reply)})
    return _chat_shell(body, reply, "chat.completion", choices)


def chat_events(body, reply):
    def chunk(delta, ending=None):
        choice = {"index": 0, "delta": delta, "finish_reason": ending}
        return _chat_shell(body, reply, "chat.completion.chunk", [choice], usage=False)

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"content": word}) for word in reply.words if word)
    if reply.tool:
        call = _chat_call(reply) | {"index": 0}
        arguments, call["function"]["arguments"] = call["function"]["arguments"], ""
        yield chunk({"tool_calls": [call]})
        for part in (arguments[:4], arguments[4:]):
            yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": part}}]})
    if reply.ending:
        yield chunk({}, _chat_ending(reply))
        if not body.get("model", "").startswith("mistral"):  # it sends no chunk without a choice
            yield _chat_shell(body, reply, "chat.completion.chunk", [])


def completion(body, reply):
    prompts = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
    choices = [
        {
            "index": i,
            "text": reply.text + (f" ({i})" if i else ""),
            "finish_reason": _chat_ending(reply),
        }
        for i in range(len(prompts))
    ]
    return _chat_shell(body, reply, "text_completion", choices)


def completion_events(body, reply):
    def chunk(text, ending=None):
        choice = {"index": 0, "text": text, "finish_reason": ending}
        return _chat_shell(body, reply, "text_completion", [choice], usage=False)

    yield from map(chunk, reply.words)
    if reply.ending:
        yield chunk("", _chat_ending(reply))


def responses(body, reply):
    if reply.tool:
        item = {
            "type": "function_call",
            "id": f"fc_{reply.number}",
            "call_id": f"call_{reply.number}",
        }
        item |= _chat_call(reply)["function"]
    else:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {
            "type": "message",
            "id": f"msg_{reply.number}",
            "role": "assistant",
            "content": content,
        }
    reason = reply.ending and _ending(reply, None, None, "max_output_tokens", "content_filter")
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    usage |= {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": f"resp_{reply.number}",
        "object": "response",
        "created_at": reply.number,
        "model": body["model"],
        "instructions": body.get("instructions"),
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [item | {"status": "completed"}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage,
    }


def responses_events(body, reply):
    whole = responses(body, reply)
    [item] = whole["output"]
    at = {"output_index": 0, "item_id": item["id"], "content_index": 0, "sequence_number": 0}
    begun = whole | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield {"type": "response.created", "response": begun}
    empty = {"arguments": ""} if reply.tool else {"content": []}
    yield {"type": "response.output_item.added", "item": item | empty, **at}
    if reply.tool:
        yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"], **at}
        yield {
            "type": "response.function_call_arguments.done",
            **at,
            **_chat_call(reply)["function"],
        }
    else:
        yield {
            "type": "response.content_part.added",
            "part": item["content"][0] | {"text": ""},
            **at,
        }
        for word in reply.words:
            yield {"type": "response.output_text.delta", "delta": word, "logprobs": [], **at}
    if reply.ending:
        yield {"type": "response.output_item.done", "item": item, **at}
        yield {"type": f"response.{whole['status']}", "response": whole}


def anthropic(body, reply):
    blocks = []
    if reply.thinking:
        blocks.append({"type": "thinking", "thinking": reply.thinking, "signature": "c2lnbmVk"})
    if reply.tool:
        name, arguments = reply.tool
        blocks.append(
            {"type": "tool_use", "id": f"toolu_{reply.number}", "name": name, "input": arguments}
        )
    else:
        blocks.append({"type": "text", "text": reply.text})
    return {
        "id": f"msg_{reply.number}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": blocks,
        "stop_reason": reply.ending
        and _ending(reply, "end_turn", "tool_use", "max_tokens", "refusal"),
        "usage": {"input_tokens": 11, "output_tokens": 7},
    }


def anthropic_events(body, reply):
    whole = anthropic(body, reply)
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, ({"type": "text_delta", "text": w} for w in reply.words)
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if reply.ending:
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
        yield {"type": "message_stop"}


def gemini(body, reply, text=None, last=True):
    part = {"text": reply.text if text is None else text}
    if reply.tool:
        call = {"name": reply.tool[0], "args": reply.tool[1]}
        part = {"functionCall": call, "thoughtSignature": "c2lnbmVk"}
    candidate = {"content": {"role": "model", "parts": [part]}}
    whole = {"candidates": [candidate], "modelVersion": "gemini", "responseId": str(reply.number)}
    if last:
        candidate["finishReason"] = _ending(reply, "STOP", "STOP", "MAX_TOKENS", "SAFETY")
        usage = {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}
        whole["usageMetadata"] = usage
    return whole


def gemini_events(body, reply):
    if not reply.tool:
        yield from (gemini(body, reply, word, last=False) for word in reply.words)
    if reply.ending:
        yield gemini(body, reply, "")


def ollama(body, reply, text=None, last=True):
    text = reply.text if text is None else text
    whole = {"model": body["model"], "created_at": "2026-01-01T00:00:00Z", "done": last}
    if "messages" not in body:
        whole |= {"response": text, "context": [31337, 31338] if last else None}
    else:
        whole["message"] = {"role": "assistant", "content": text}
        if reply.tool and last:
            function = {"name": reply.tool[0], "arguments": reply.tool[1]}
            whole["message"]["tool_calls"] = [{"function": function}]
    if last:
        whole["done_reason"] = _ending(reply, "stop", "stop", "length", "filtered")
        whole |= {"prompt_eval_count": 11, "eval_count": 7, "total_duration": reply.number}
    return whole


def ollama_events(body, reply):
    yield from (ollama(body, reply, word, last=False) for word in reply.words)
    if reply.ending:
        yield ollama(body, reply, "")


def bedrock(body, reply):
    block = {"text": reply.text}
    if reply.tool:
        name, arguments = reply.tool
        block = {"toolUse": {"toolUseId": f"use_{reply.number}", "name": name, "input": arguments}}
    ending = reply.ending and _ending(
        reply, "end_turn", "tool_use", "max_tokens", "content_filtered"
    )
    return {
        "output": {"message": {"role": "assistant", "content": [block]}},
        "stopReason": ending,
        "usage": {"inputTokens": 11, "outputTokens": 7, "totalTokens": 18},
        "metrics": {"latencyMs": reply.number},
    }


def bedrock_events(body, reply):
    whole, at = bedrock(body, reply), {"contentBlockIndex": 0}
    yield "messageStart", {"role": "assistant"}
    if reply.tool:
        use = whole["output"]["message"]["content"][0]["toolUse"]
        arguments = json.dumps(use.pop("input"))
        yield "contentBlockStart", {"start": {"toolUse": use}, **at}
        yield "contentBlockDelta", {"delta": {"toolUse": {"input": arguments}}, **at}
    else:
        yield from (("contentBlockDelta", {"delta": {"text": word}, **at}) for word in reply.words)
    if reply.ending:
        yield "contentBlockStop", at
        yield "messageStop", {"stopReason": whole["stopReason"]}
        yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


def cohere(body, reply):
    tokens = {"input_tokens": 11, "output_tokens": 7}
    return {
        "id": str(reply.number),
        "message": {"role": "assistant", "content": [{"type": "text", "text": reply.text}]},
        "finish_reason": reply.ending
        and _ending(reply, "COMPLETE", "TOOL_CALL", "MAX_TOKENS", "ERROR"),
        "usage": {"tokens": tokens, "billed_units": tokens},
    }


def cohere_events(body, reply):
    whole = cohere(body, reply)
    yield {"type": "message-start", "id": whole["id"], "delta": {"message": {"role": "assistant"}}}
    for word in reply.words:
        yield {
            "type": "content-delta",
            "index": 0,
            "delta": {"message": {"content": {"text": word}}},
        }
    if reply.ending:
        yield {"type": "message-end", "delta": {n: whole[n] for n in ("finish_reason", "usage")}}


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _amazon_frame(event):
    fields = {
        ":message-type": "event",
        ":event-type": event[0],
        ":content-type": "application/json",
    }
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(event[1]).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += zlib.crc32(frame).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


_SSE = "text/event-stream", _server_sent
_LINES = "application/x-ndjson", lambda event: json.dumps(event).encode() + b"\n"
_AMAZON = "application/vnd.amazon.eventstream", _amazon_frame
_DIALECTS = [
    (("/chat/completions",), chat, chat_events, _SSE),
    (("/completions",), completion, completion_events, _SSE),
    (("/responses",), responses, responses_events, _SSE),
    (("/messages",), anthropic, anthropic_events, _SSE),
    ((":generateContent", ":streamGenerateContent"), gemini, gemini_events, _SSE),
    (("/api/chat", "/api/generate"), ollama, ollama_events, _LINES),
    (("/v2/chat",), cohere, cohere_events, _SSE),
    (("/converse", "/converse-stream"), bedrock, bedrock_events, _AMAZON),
]
