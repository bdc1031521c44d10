"""The environment variables that measured code sees: what building and running need, and no credentials."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SYSTEM = "PATH HOME USER LOGNAME LANG LANGUAGE TZ TMPDIR TMP TEMP XDG_CACHE_HOME"
_WINDOWS = "SYSTEMROOT COMSPEC PATHEXT USERNAME USERPROFILE LOCALAPPDATA INCLUDE LIB LIBPATH"
_PYTHON = (
    "PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONNOUSERSITE PYTHONSAFEPATH PYTHONHASHSEED PYTHONUNBUFFERED "
    "PYTHONUTF8 PYTHONIOENCODING PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX VIRTUAL_ENV CONDA_PREFIX"
)
_COMPILERS = (
    "CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH "
    "LD_LIBRARY_PATH LD_PRELOAD DYLD_LIBRARY_PATH SDKROOT CUDACXX CUDAHOSTCXX MAX_JOBS"
)
_GPUS = (
    "NVIDIA_VISIBLE_DEVICES NVIDIA_TF32_OVERRIDE "
    "HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HSA_OVERRIDE_GFX_VERSION ROCM_HOME ROCM_PATH"
)
# KernelBench's level 4 loads its models from Hugging Face's cache.
_MODELS = "HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE"
_NAMES = frozenset(f"{_SYSTEM} {_WINDOWS} {_PYTHON} {_COMPILERS} {_GPUS} {_MODELS}".split())
_LIBRARY_SETTING = re.compile(
    r"(CUDA|CUBLAS|CUBLASLT|CUDNN|CUPY|NVCC|TRITON|PYTORCH|TORCH|TORCHDYNAMO|TORCHINDUCTOR|OMP|MKL|OPENBLAS|LC)_"
)
# A library's settings can hold credentials too, such as those of a remote cache.
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY|_(PASS|PAT|PWD)$")
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")

_changing = threading.Lock()


@contextmanager
def only_allowed_variables() -> Iterator[None]:
    """Hide all other variables while a process starts, since `multiprocessing` takes no environment.

    Deleting them in the new process is too late: they would stay in its /proc/self/environ.
    """
    with _changing:
        hidden = remove_other_variables()
        try:
            yield
        finally:
            os.environ.update(hidden)


def remove_other_variables() -> dict[str, str]:
    """Remove from this process the variables that are not allowed, and return them."""
    others = [name for name, value in os.environ.items() if not _is_allowed(name, value)]
    return {name: os.environ.pop(name) for name in others}


def _is_allowed(name: str, value: str) -> bool:
    listed = name in _NAMES or _LIBRARY_SETTING.match(name)
    return bool(listed) and not _SECRET_NAME.search(name) and not _URL_WITH_LOGIN.search(value)
