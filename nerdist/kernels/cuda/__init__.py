"""The CUDA back end, in Triton. With TRITON_INTERPRET=1 it runs on CPU tensors."""

from torch import Tensor

from nerdist.kernels.cuda import crf
from nerdist.kernels.cuda.lstm import LstmFunction
from nerdist.kernels.ragged import Ragged
from nerdist.kernels.reference import Kernels


class CudaKernels(Kernels):
    """The reference kernels, with the recurrence and the CRF in Triton."""

    name = "Triton kernels"
    capturable = True

    def _compute_lstm_states(self, inputs: Tensor, weights: Tensor, ragged: Ragged) -> Tensor:
        return LstmFunction.apply(inputs, weights, ragged).transpose(0, 1)

    def crf_loss(self, emissions: Tensor, transitions: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
        return crf.CrfLossFunction.apply(emissions, transitions, tags, ragged)

    def _run_crf_forward_backward(
        self, emissions: Tensor, transitions: Tensor, ragged: Ragged
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_alpha, log_beta, viterbi_scores = crf.run_forward_backward(emissions, transitions, ragged, crf.VITERBI_PASS)
        return crf.backtrack(viterbi_scores, transitions, ragged), log_alpha, log_beta
