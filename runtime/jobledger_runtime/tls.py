from jobledger_runtime.http_client import tls_context

__all__ = ["tls_context"]
