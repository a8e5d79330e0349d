# kodik's hook for fish. It notes each command for @last, and starts no process to do so.
function __kodik_begin --on-event fish_preexec
    set -g __kodik_folder $PWD
end

function __kodik_note --on-event fish_postexec
    set -l code $status
    set -l line $argv[1]
    string match -q -- '*@last*' "$line"; and return
    string match -q -- ' *' "$line"; or set -q fish_private_mode; and set line ''
    test -w "$KODIK_SHELL_NOTE"; or return
    builtin printf '%s\0' $code "$__kodik_folder" '' "$line" >$KODIK_SHELL_NOTE
end

function kodik-suggest
    set -l words (commandline | string collect)
    test -n "$words"; or return
    set -l code (command kodik ask --code --ephemeral --mode ask --no-stdin --no-input -q -- \
        "Write one fish command for this, and no other code: $words" </dev/null | string collect)
    test -n "$code"; and commandline --replace -- $code
    commandline -f repaint
end

if status is-interactive
    set -gx KODIK_SHELL_NOTE NOTES/$fish_pid
    builtin printf '' >$KODIK_SHELL_NOTE
    bind \ek kodik-suggest
end
