"""What a submission may not use, and why. Keep docs/static-check.md in step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_USE_DISTRIBUTED = "Communicate through torch.distributed."
SOCKETS = f"a socket could carry data around the link. {_USE_DISTRIBUTED}"
PROCESSES = "another process could carry data around the link or change it. Use threads."
SHARED_MEMORY = f"shared memory could carry data around the link. {_USE_DISTRIBUTED}"
PEER_ACCESS = f"direct access between GPUs goes around the link. {_USE_DISTRIBUTED}"
NATIVE_CODE = "native code could go around the link unseen. Use torch.compile or Triton."
FILE_WRITES = (
    "a written file could carry data around the link. "
    'Print instead, or write under if __name__ == "__main__".'
)
DYNAMIC_CODE = "it runs code that this check can't read. Write the code or the import statement."
LINK_SETTINGS = (
    "the judge sets NCCL_* and GLOO_* variables to fix the link. Leave them as they are."
)
INTERNALS = "it is part of the judge. Submissions may import only stepjudge.parallel."
OPERATOR = "this benchmark's policy forbids it. Do without it."


def _rules(reason: str, names: str, under: str = "") -> dict[str, str]:
    return {f"{under}.{name}" if under else name: reason for name in names.split()}


_SPAWNERS = " ".join(
    f"{verb}{suffix}"
    for verb in ("exec", "spawn")
    for suffix in ("l", "le", "lp", "lpe", "v", "ve", "vp", "vpe")
)

REFUSED = {
    **_rules(SOCKETS, "socket _socket socketserver ssl http.client http.server urllib.request"),
    **_rules(SOCKETS, "ftplib smtplib xmlrpc aiohttp grpc httpx requests urllib3 zmq mpi4py"),
    **_rules(SOCKETS, "open_connection open_unix_connection", "asyncio"),
    **_rules(SOCKETS, "start_server start_unix_server", "asyncio"),
    **_rules(SOCKETS, "TCPStore rpc", "torch.distributed"),
    **_rules(PROCESSES, "subprocess _posixsubprocess pty multiprocessing _multiprocessing"),
    **_rules(PROCESSES, f"system popen fork forkpty posix_spawn posix_spawnp {_SPAWNERS}", "os"),
    **_rules(PROCESSES, "subprocess create_subprocess_exec create_subprocess_shell", "asyncio"),
    **_rules(PROCESSES, "ProcessPoolExecutor process", "concurrent.futures"),
    **_rules(PROCESSES, "torch.multiprocessing"),
    **_rules(SHARED_MEMORY, "mmap _posixshmem posix_ipc sysv_ipc os.memfd_create os.mkfifo"),
    **_rules(SHARED_MEMORY, "multiprocessing.shared_memory numpy.memmap torch.from_file"),
    **_rules(PEER_ACCESS, "cuda.comm cuda.nccl nn.DataParallel ops.symm_mem", "torch"),
    **_rules(PEER_ACCESS, "comm DataParallel data_parallel", "torch.nn.parallel"),
    **_rules(PEER_ACCESS, "torch.distributed._symmetric_memory nvshmem"),
    **_rules(PEER_ACCESS, "torch._C._distributed_c10d._SymmetricMemory"),
    **_rules(PEER_ACCESS, "torch.multiprocessing.reductions"),
    **_rules(NATIVE_CODE, "ctypes _ctypes cffi numpy.ctypeslib torch.ops.load_library"),
    **_rules(NATIVE_CODE, "load load_inline", "torch.utils.cpp_extension"),
    **_rules(FILE_WRITES, "O_WRONLY O_RDWR O_CREAT link symlink rename replace", "os"),
    **_rules(FILE_WRITES, "copy copy2 copyfile copytree move", "shutil"),
    **_rules(FILE_WRITES, "mkstemp NamedTemporaryFile TemporaryFile", "tempfile"),
    **_rules(FILE_WRITES, "shelve sqlite3 safetensors.torch.save_file torch.distributed.FileStore"),
    **_rules(DYNAMIC_CODE, "exec eval __import__ runpy"),
    **_rules(DYNAMIC_CODE, "import_module __import__ machinery.SourceFileLoader", "importlib"),
    **_rules(DYNAMIC_CODE, "module_from_spec spec_from_file_location", "importlib.util"),
    **_rules(LINK_SETTINGS, "os.environ.clear"),
    **_rules(INTERNALS, "stepjudge"),
}
"""Dotted names. Each covers everything beneath it. Builtins go by their bare names."""

EXEMPT = (
    "multiprocessing.cpu_count",
    "socket.gethostname",
    "stepjudge.parallel",
    "torch.cuda.nccl.version",
)
"""The harmless members of refused modules."""

REFUSED_METHODS = {
    **_rules(SHARED_MEMORY, "share_memory_", "torch.Tensor"),
    **_rules(SHARED_MEMORY, "share_memory", "torch.nn.Module"),
    **_rules(SHARED_MEMORY, "_share_fd_cpu_ _share_filename_cpu_", "torch.UntypedStorage"),
    **_rules(SHARED_MEMORY, "_new_shared_fd_cpu _new_shared_filename_cpu", "torch.UntypedStorage"),
    **_rules(PEER_ACCESS, "_share_cuda_ _new_shared_cuda", "torch.UntypedStorage"),
    **_rules(PEER_ACCESS, "ipc_handle from_ipc_handle", "torch.cuda.Event"),
    **_rules(FILE_WRITES, "write_text write_bytes", "pathlib.Path"),
    **_rules(FILE_WRITES, "numpy.ndarray.tofile transformers.PreTrainedModel.save_pretrained"),
}
"""Refused on any object, since types aren't known. So the last part must be distinctive."""

OPENERS = ("open", "io.open", "io.FileIO", "codecs.open", "gzip.open", "bz2.open", "lzma.open")
"""Refused when their second argument is a mode that writes."""

SAVERS = {"torch.save": 1, "numpy.save": 0, "numpy.savez": 0, "numpy.savetxt": 0}
"""Refused when the argument at this position is a path. Saving to a buffer is honest."""

LINK_VARIABLES = ("NCCL_", "GLOO_")
"""Prefixes of the environment variables that may be read but not changed."""


@dataclass(frozen=True)
class Policy:
    """An operator's changes to the default rules. A dotted name covers everything beneath it.

    Either list overrides the defaults. Between the two, the longer name wins, and then `forbidden`.
    """

    forbidden: tuple[str, ...] = ()
    """Names to refuse as well."""

    allowed: tuple[str, ...] = ()
    """Names to exempt."""

    def reason(self, name: str, default: str | None = None) -> str | None:
        """Why a name is refused, or None if it isn't. `default` holds if no rule covers it."""
        prefixes = list(_prefixes(name))
        for rules in self._overrides, _DEFAULTS:
            for prefix in prefixes:
                if prefix in rules:
                    return rules[prefix]
        return default

    @cached_property
    def names(self) -> set[str]:
        """Every name that has a rule of its own, or a member that has one."""
        return {prefix for name in (*_DEFAULTS, *self._overrides) for prefix in _prefixes(name)}

    def has_exempt_member(self, name: str) -> bool:
        return name in self._exempt_parents

    @cached_property
    def _overrides(self) -> dict[str, str | None]:
        return {
            **{canonical(name): None for name in self.allowed},
            **{canonical(name): OPERATOR for name in self.forbidden},
        }

    @cached_property
    def _exempt_parents(self) -> set[str]:
        exempt = [name for name in (*EXEMPT, *self._overrides) if self.reason(name) is None]
        return {parent for name in exempt for parent in parents(name)}


_DEFAULTS: dict[str, str | None] = {**REFUSED, **dict.fromkeys(EXEMPT)}
# No rule is this deep, and a name of 100,000 parts must not cost quadratic time.
_MAX_PARTS = 16


def canonical(name: str) -> str:
    """The spelling that the rules use."""
    head, dot, rest = name.partition(".")
    if head == "builtins" and rest:
        return rest
    return f"os{dot}{rest}" if head == "posix" else name


def parents(name: str) -> list[str]:
    return [prefix for prefix in _prefixes(name) if prefix != name]


def _prefixes(name: str) -> Iterator[str]:
    """`a.b.c`, `a.b`, `a`."""
    parts = name.split(".", _MAX_PARTS)
    return (".".join(parts[:count]) for count in range(len(parts), 0, -1))
