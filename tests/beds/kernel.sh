#!/bin/bash
# The agent and doctor on Debian's real kernel in QEMU: the msr driver, hotplug, lockdown and perf_event_paranoid.
# With the argument `amd` the guest is an EPYC.
set -euo pipefail
here=$(dirname "$0")
[[ ${1:-} == amd ]] && GUEST_CPU=EPYC-Milan,+topoext
GUEST_SMP=sockets=2,cores=1,threads=2
# shellcheck source=tests/beds/guest.sh
source "$here/guest.sh"

[[ -n ${CORESCOPE:-} ]] || guest_skip "set CORESCOPE to the path of the binary"
setpriv=$(command -v setpriv) || guest_skip "needs setpriv"
guest_prepare
guest_install "$CORESCOPE" /bin/corescope
guest_install "$setpriv" /usr/bin/setpriv
guest_boot "$here/kernel/checks.sh"
