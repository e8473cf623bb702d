import ssl


def cause_of(error: BaseException) -> str:
    """The root of a failed request, in a few words."""
    while isinstance(inner := getattr(error, "reason", None) or error.__cause__ or error.__context__, BaseException):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return "the server did not answer in time"
    return (error.strerror if isinstance(error, OSError) else None) or str(error)[:300] or type(error).__name__
