#!/usr/bin/env bash
# benchmarks/asv.sh site [COMMIT...]    runs the asv suite on main's last three commits, or on
#                                       those given, and builds the site in .asv/html
# benchmarks/asv.sh check OLD NEW [...] fails if NEW is over 30% worse than OLD in any figure;
#                                       further arguments go to `asv continuous`
set -euo pipefail
cd "$(dirname "$0")/.."
[[ -f ~/.asv-machine.json ]] || asv machine --yes > /dev/null

case "${1:-}" in
site)
    shift
    commits=$(mktemp)
    trap 'rm -f "$commits"' EXIT
    if (($#)); then git rev-parse "$@"; else git rev-list -3 main; fi > "$commits"
    asv run --skip-existing-successful "HASHFILE:$commits"
    asv publish
    echo "Look at it with: asv preview"
    ;;
check)
    asv continuous --factor 1.3 --no-stats "${@:4}" "${2:?the old commit}" "${3:?the new commit}"
    ;;
*)
    sed -n '2,5s/^# //p' "$0" >&2
    exit 2
    ;;
esac
