#!/bin/bash
# Counts the interrupts that sampling causes on Debian's kernel in QEMU. It takes three minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/beds/guest.sh
source tests/beds/guest.sh

: "${WAKEUPS:=$(cargo bench --no-run --bench wakeups 2>&1 | grep -o 'target/[^)]*wakeups-[0-9a-f]*')}"
guest_prepare
guest_install "$WAKEUPS" /bin/wakeups
if turbostat=$(command -v turbostat); then
    guest_install "$turbostat" /bin/turbostat
fi
guest_boot <(
    cat <<'SCRIPT'
modprobe msr
wakeups --in-guest
[ ! -x /bin/turbostat ] || turbostat --quiet --num_iterations 1 --interval 1 || true
SCRIPT
)
