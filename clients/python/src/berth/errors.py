class Error(Exception):
    """A call has failed. `code` is one of the API's error codes, such as "vm_not_found"."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail
