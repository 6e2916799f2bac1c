"""With nothing configured, a command's private Ray and its MLflow use only loopback addresses."""

import re
from ipaddress import ip_address

import pytest

from nerdist.model import save_model
from tests.cluster.machines import TINY_OPTIONS, Machine, require_programs, write_flat_corpus
from tests.shared_ray import ONE_CPU_ENVIRONMENT
from tests.support import get_tiny_model

pytestmark = pytest.mark.integration

# With -yy, a listen call shows the address of its socket.
STRACE = "strace -f --seccomp-bpf -qq -Y -yy -e signal=none -e trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
LISTEN_ADDRESS = re.compile(r"listen\(\d+<TCP(?:v6)?:\[(.*?)\]>")
DESTINATION = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
DNS_PORT = 53
TRAINING_OPTIONS = f"--train dev.jsonl --output model --set epochs=2 {TINY_OPTIONS}"
COMMANDS = {
    "train": f"train {TRAINING_OPTIONS}",
    "tune": f"tune --trials 2 {TRAINING_OPTIONS}",
    "predict": "predict tiny dev.jsonl out.jsonl --workers 1",
}


def is_loopback(host):
    address = ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.fixture(scope="module", params=COMMANDS)
def system_calls(request, tmp_path_factory):
    """The socket calls of a command and of all processes that it starts, one line of strace each."""
    require_programs("strace")
    with Machine(tmp_path_factory.mktemp(request.param), ONE_CPU_ENVIRONMENT) as machine:
        write_flat_corpus(machine.home)
        if request.param == "predict":
            save_model(get_tiny_model(), machine.home / "tiny")
        machine.run(f"{STRACE} -o trace nerdist {COMMANDS[request.param]}")
    return (machine.home / "trace").read_text(errors="replace").splitlines()


def test_listens_only_on_loopback(system_calls):
    addresses = LISTEN_ADDRESS.findall("\n".join(system_calls))
    assert addresses
    for address in addresses:
        host = address.rpartition(":")[0].strip("[]")
        assert is_loopback(host), address


def test_sends_only_to_loopback(system_calls):
    outgoing_calls = [call for call in system_calls if " bind(" not in call and DESTINATION.search(call)]
    assert outgoing_calls
    for call in outgoing_calls:
        for port, host in DESTINATION.findall(call):
            assert is_loopback(host), call
            assert int(port) != DNS_PORT, call
