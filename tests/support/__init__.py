"""Servers and helpers for the tests and benchmarks. Importing it cuts off the network."""

import ipaddress
import os
import sys

for name in list(os.environ):
    ours = name.startswith("TIERED_CACHE_") and not name.startswith("TIERED_CACHE_TEST_")
    if ours or name.lower().endswith("_proxy") or name.startswith(("LANGSMITH_", "LANGCHAIN_")):
        del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "NVIDIA_USAGE_TELEMETRY_ENABLED": "false",
    "ORT_DISABLE_TELEMETRY": "1",
}

outside_allowed = False


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", b"localhost", None)


def _refuse_outside(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not (is_loopback(host) or outside_allowed):
        raise RuntimeError(f"The tests may only use loopback, not {host!r}.")


sys.addaudithook(_refuse_outside)
