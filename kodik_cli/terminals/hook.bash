# kodik's hook for bash. It notes each command for @last, and starts no process to do so.
__kodik_note() {
    local status=$? number='\#' line doubt=
    number=${number@P}
    { HISTTIMEFORMAT= builtin history 1 >|"$KODIK_SHELL_NOTE.line" &&
        IFS= builtin read -rd '' line <"$KODIK_SHELL_NOTE.line"; } 2>/dev/null || :
    # An empty line, or Ctrl-C at the prompt, runs nothing. A syntax error has no number either.
    if [[ ${__kodik_number-} && ${line-} != *@last* ]] &&
        [[ $number != "$__kodik_number" || ($status == 2 && ${line-} != "$__kodik_line") ]]; then
        # History passes over a repeated line and a hidden one alike.
        if [[ ${line-} == "$__kodik_line" ]] &&
            [[ ${HISTCONTROL-} == *ignore[sb]* || ${HISTIGNORE-} || ! -o history ]]; then
            doubt=1
        fi
        builtin printf '%s\0' "$status" "$__kodik_folder" "$doubt" "${line#*[0-9][ *] }" \
            2>/dev/null >|"$KODIK_SHELL_NOTE" || :
    fi
    __kodik_number=$number __kodik_line=${line-} __kodik_folder=$PWD
    return "$status"
}

kodik-suggest() {
    local code
    [[ $READLINE_LINE ]] || return 0
    code=$(command kodik ask --code --ephemeral --mode ask --no-stdin --no-input -q -- \
        "Write one bash command for this, and no other code: $READLINE_LINE") || return 0
    READLINE_LINE=$code READLINE_POINT=${#code}
}

if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "kodik's hook needs bash 4.4 or later." >&2
elif [[ $- == *i* ]]; then
    export KODIK_SHELL_NOTE=NOTES/$$
    : >|"$KODIK_SHELL_NOTE"
    [[ ${PROMPT_COMMAND[*]-} == *__kodik_note* ]] || PROMPT_COMMAND=$'__kodik_note\n'${PROMPT_COMMAND-}
    bind -m emacs -x '"\ek": kodik-suggest' 2>/dev/null
fi
