import pytest
import torch

from nerdist.kernels import Kernels
from nerdist.kernels.cpu import CpuKernels
from nerdist.kernels.cudnn import CudnnKernels


@pytest.fixture(scope="session")
def triton_kernels():
    """The Triton back end, on the GPU if there is one, and otherwise in Triton's interpreter."""
    pytest.importorskip("triton")
    from nerdist.kernels.cuda import CudaKernels

    return CudaKernels("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session", params=["reference", "cudnn", "cpu", "triton"])
def kernels(request):
    if request.param == "triton":
        return request.getfixturevalue("triton_kernels")
    if request.param == "cudnn":
        return CudnnKernels("cuda" if torch.cuda.is_available() else "cpu")
    return CpuKernels() if request.param == "cpu" else Kernels()
