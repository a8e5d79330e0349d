#!/bin/sh
# Stands first on the PATH under a program's name. It has Go and cargo keep logs, and puts back a
# variable that a command has replaced, as in `PYTHONPATH=src pytest`. It leaves the PATH, so that
# nothing finds it twice.
kodik_name=${0##*/} kodik_rest=:$PATH:
while case $kodik_rest in *":${0%/*}:"*) ;; *) false ;; esac; do
    kodik_rest=${kodik_rest%%":${0%/*}:"*}:${kodik_rest#*":${0%/*}:"}
done
kodik_rest=${kodik_rest#:}
PATH=${kodik_rest%:}
[ "${KODIK_REPORTS-}/bin" = "${0%/*}" ] || exec "$kodik_name" "$@"

case $kodik_name in
cargo) exec sh "$KODIK_REPORTS/cargo.sh" "$@" ;;
go)
    # An older Go takes no space in `GOFLAGS`, which also hides what `go env -w` has stored.
    if [ "${1-}" = test ] && [ "${2-}" != -C ] && ! go env GOFLAGS | grep -q -e -exec=; then
        shift
        exec go test "-exec=sh '$KODIK_REPORTS/go.sh' $$-$(date +%s)" "$@"
    fi
    ;;
node)
    case ${NODE_OPTIONS-} in
    *"$KODIK_REPORTS/node/"*) ;;
    *) export NODE_OPTIONS="--require \"$KODIK_REPORTS/node/index.cjs\" ${NODE_OPTIONS-}" ;;
    esac
    ;;
*)
    case ${PYTHONPATH-}: in
    "$KODIK_REPORTS/python:"*) ;;
    *) export PYTHONPATH="$KODIK_REPORTS/python${PYTHONPATH:+:$PYTHONPATH}" ;;
    esac
    ;;
esac
exec "$kodik_name" "$@"
