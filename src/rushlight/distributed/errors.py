"""The exceptions of communication."""


class DistError(RuntimeError):
    pass


class DistBackendError(DistError):
    """MPI or NCCL failed, or the ranks asked for operations that do not match."""


class DistNetworkError(DistError):
    pass


class DistStoreError(DistError):
    pass
