"""One exception for each status of the C ABI."""


class Error(RuntimeError):
    """Any failure of Kiln's."""


class InputError(Error, ValueError):
    """Something is wrong with a model, a plan, an option or an array."""


class MachineError(Error):
    """Memory, the driver or the disk has failed, or there is no such device."""


class CancelledError(Error):
    """`on_progress` returned False."""


class InternalError(Error):
    """A bug in Kiln."""


def error_of(status: int, message: str) -> Error:
    return {1: CancelledError, 2: InputError, 3: MachineError}.get(status, InternalError)(message)
