"""Getting a message and its options ready. Nothing is recorded yet, so a failure loses nothing."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from kodik_cli.agent.prepared import AnswerSchema, PreparedTurn
from kodik_cli.cancel import CancelToken
from kodik_cli.context.capture import compose, declines_memory
from kodik_cli.context.prompt_context import PromptContext
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.mcp.config import Server, load_servers
from kodik_cli.messages import Draft
from kodik_cli.options import RULES, Isolation, ResolvedOptions, TurnOptions
from kodik_cli.ports import Model
from kodik_cli.profile.config import environment_with, load_settings
from kodik_cli.profile.hook_sources import IN_HOOK, hook_sources
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.keys import redactor
from kodik_cli.providers.select import connect
from kodik_cli.runtime.caller import Program
from kodik_cli.runtime.combining import follow_up, lacking
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.request import from_kodik
from kodik_cli.text import valid_unicode
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES, builtin_tools
from kodik_cli.workspace.bounds import require_root
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.hooks.runner import Hooks


def load_environment(
    profile: Profile,
    root: Path,
    cwd: str,
    options: TurnOptions,
    emit: Emit,
    trust: Trust | None = None,
) -> Environment:
    workspace = Workspace(root)
    require_root(root)
    if profile.origin:
        workspace.without_rules = profile.origin.without_rules
    for problem in workspace.deny_list.problems:
        emit(Notice(problem, "warning"))
    variables = environment_with(options.environment)
    counted_root = root if options.project_context else None
    settings = load_settings(profile, counted_root, emit, variables, trust)
    folder = Path(cwd) if workspace.contains(Path(cwd)) else root
    return Environment(profile, workspace, settings, folder)


def choose_mode(options: TurnOptions, handle: SessionHandle) -> str:
    mode = options.mode or handle.last_mode()
    if options.check and mode not in WRITING_MODES:
        raise UsageError(f"--check needs Code or Debug mode; {mode.title()} runs no commands.")
    if options.schema is not None and mode == "plan":
        raise UsageError("Plan mode answers with a plan, so it takes no --schema. Use --json.")
    return mode


def connect_for(
    handle: SessionHandle, root: Path, options: TurnOptions, cancel: CancelToken, emit: Emit
) -> tuple[Environment, Model]:
    env = load_environment(handle.profile, root, str(root), options, emit)
    return env, connect(_model_name(handle, env, options), env.settings, env.profile, cancel, emit)


def _model_name(handle: SessionHandle, env: Environment, options: TurnOptions) -> str | None:
    return options.model or env.settings.model or handle.last_model()


def hooks_for(
    env: Environment, root: Path, options: TurnOptions, trust: Trust, emit: Emit
) -> "Hooks | None":
    cwd = root / os.path.relpath(env.cwd, env.workspace.root)
    others, project = env.settings.other_agents, options.project_context
    found = hook_sources(env.profile, root, cwd, other_agents=others, project_context=project)
    sources = [source for source in found if source.may_hold_hooks()]
    if not sources or os.environ.get(IN_HOOK):
        return None
    from kodik_cli.hooks.runner import load_hooks

    return load_hooks(sources, env, root, options, trust, emit)


def _load_setup(
    target: Target, cwd: str, options: TurnOptions, trust: Trust, emit: Emit
) -> tuple[Environment, list[Server], "Hooks | None"]:
    handle, root, *_ = target
    env = load_environment(handle.profile, root, cwd, options, emit, trust)
    env.workspace.buffers = handle.buffers
    project_trust, others = trust if options.project_context else None, env.settings.other_agents
    servers = load_servers(
        env.profile, root, project_trust, emit, handle.mcp_servers, other_agents=others
    )
    if (origin := handle.profile.origin) is None or origin.root == root:
        hooks = hooks_for(env, root, options, trust, emit)
    else:
        from kodik_cli.isolation.elsewhere import rewrite_paths

        move = partial(rewrite_paths, old=origin.root, new=root)
        servers = [replace(server, entry=move(server.entry)) for server in servers]
        # The copy may go without their files, as when `.claude` is ignored and bulky.
        hooks = hooks_for(env, origin.root, options, Trust(env.profile, origin.root), emit)
        if hooks:
            hooks.rewrite_paths(move)
    return env, servers, hooks


def prepare_turn(
    target: Target,
    draft: Draft,
    options: TurnOptions,
    cancel: CancelToken,
    emit: Emit,
    *,
    files: Path | None = None,
    offline: bool = False,
    joined: Sequence[str] = (),
) -> PreparedTurn:
    """Return the turn that the draft would begin.

    `files` takes what is too long to send inline; with None, nothing is stored.
    `joined` are the messages that the draft was made of, each of which may be a `/command`.
    """
    handle, root, *_ = target
    # All that may need trust is read here, so that one warning names what is left out.
    with Trust(handle.profile, root).reporting(emit) as trust:
        mode, limits = choose_mode(options, handle), None
        if not isinstance(options, ResolvedOptions):
            options, limits = follow_up(handle, options, mode, emit, is_queued=bool(joined))
        env, servers, hooks = _load_setup(target, draft.cwd, options, trust, emit)
        name = _model_name(handle, env, options)
        model = connect(name, env.settings, env.profile, cancel, emit, offline=offline)
        # Only a level that was asked for sticks, so that a changed setting reaches other sessions.
        level = options.reasoning or handle.last_reasoning()
        # An attempt runs with the options of its turn, whatever the settings in its copy say.
        if not isinstance(options, ResolvedOptions):
            memory, name = options.memory and not declines_memory(draft.text), name or model.name
            known = {"mode": mode, "model": name, "reasoning": level, "memory": memory}
            options = resolve_options(options, known, env, emit)
        if options.budget.cost is not None:
            model.require_price()
        context, tools = _context(env, options, model, emit), (builtin_tools(),)
        schema = None if options.schema is None else AnswerSchema(options.schema)
        blank = Prompt("", "", draft.cwd, reasoning=level, limits=limits)
        turn = PreparedTurn(env, options, mode, model, context, tools, schema, blank, hooks=hooks)
        if servers:
            from kodik_cli.tools.mcp_source import McpServers, unmatched

            served = (mcp := McpServers(servers, env, cancel)).tools()
            for problem in unmatched(options.without, served):
                emit(Notice(f"--without: {problem}", "warning"))
            turn = replace(turn, tool_sources=(*tools, served), mcp=mcp)
        remarks = list(_remarks(turn))
        return with_message(turn, draft, trust, emit, files=files, joined=joined, remarks=remarks)


def prepare_program(
    target: Target, draft: Draft, program: Program, options: TurnOptions, emit: Emit
) -> PreparedTurn:
    """Return the turn of a program. It connects to no model, and its message is only recorded."""
    from shlex import join
    from shutil import which

    env = load_environment(target.handle.profile, target.root, draft.cwd, options, emit)
    name = program.words[0]
    if not which(os.path.join(draft.cwd, name) if "/" in name else name):
        raise UsageError(f"There is no program {name!r} to run.")
    model = _NoModel(valid_unicode(os.path.basename(name)))
    options = resolve_options(options, {"mode": "code", "model": model.name}, env, emit)
    context = _context(env, TurnOptions(project_context=False, memory=False), model, ignore)
    said = from_kodik(f"The user ran this on a copy of the workspace: {join(program.words)}")
    typed, sent = (redactor(env.settings)(valid_unicode(text)) for text in (draft.text, said))
    prompt = Prompt(typed, sent, draft.cwd)
    return PreparedTurn(env, options, "code", model, context, (), None, prompt)


def _context(env: Environment, options: TurnOptions, model: Model, emit: Emit) -> PromptContext:
    return PromptContext(
        env.workspace,
        env.profile,
        env.cwd,
        project_context=options.project_context,
        memory=options.memory,
        window=model.window,
        emit=emit,
        other_agents=env.settings.other_agents,
    )


class _NoModel:
    """It lends a program's name to the records that name a turn's model."""

    window, vision, writes_patches = 100_000, False, False

    def __init__(self, name: str) -> None:
        self.name = name

    def complete(self, *_: object) -> NoReturn:
        raise UsageError(f"{self.name} is a program, and no model.")

    wire_body = complete


def _remarks(turn: PreparedTurn) -> Iterator[str]:
    if check := turn.options.check:
        yield f"When you finish, kodik runs `{check}`, which must pass."
    lists = (*turn.options.permissions.protect, turn.env.settings.protect)
    if globs := ", ".join(glob for each in lists for glob in each):
        yield f"These files are protected and cannot be changed: {globs}"
    if turn.schema:
        yield turn.schema.instruction


def with_message(
    turn: PreparedTurn,
    draft: Draft,
    trust: Trust,
    emit: Emit,
    *,
    files: Path | None,
    joined: Sequence[str] = (),
    remarks: Sequence[str] = (),
) -> PreparedTurn:
    """Return the turn with the draft as its prompt, and kodik's own `remarks` after it."""
    env, window = turn.env, turn.model.window
    draft, invoked, inline_commands = turn.prompt_context.expand(
        draft, joined, turn.options.permissions.allow_read, trust, store=files is not None
    )
    composed = compose(
        draft, workspace=env.workspace, profile=env.profile, files=files, window=window, emit=emit
    )
    served, images = list[str](), composed.images
    if turn.mcp and files and ":" in draft.text.replace("/mcp__", ":"):
        from kodik_cli.tools.mcp_message import requested

        commands = () if invoked else joined or [draft.text]
        served, more = requested(turn.mcp, draft.text, commands, turn.result_bytes, files, emit)
        images += more
    parts = [composed.text, invoked, *served, own := "\n\n".join(map(from_kodik, remarks))]
    redact = redactor(env.settings)
    typed, sent = (redact(valid_unicode(t)) for t in (draft.text, "\n\n".join(filter(None, parts))))
    level, limits = turn.prompt.reasoning, turn.prompt.limits
    prompt = Prompt(typed, sent, draft.cwd, composed.attachments, images, level, limits=limits)
    return replace(turn, prompt=prompt, inline_commands=inline_commands, remarks=own)


def resolve_options(
    given: TurnOptions, known: Mapping[str, object], env: Environment, emit: Emit
) -> ResolvedOptions:
    """Return what the turn runs with. `known` has, by path, values that outrank the settings."""
    settings, root = env.settings, env.workspace.root
    options = ResolvedOptions(**vars(given), given=given).with_values(known)
    from_settings = {
        path: getattr(settings, rule.setting)
        for path, rule in RULES.items()
        if rule.setting and options.get(path) == rule.default
        # The gate adds these.
        if not path.startswith("permissions.")
    }
    options = options.with_values(from_settings).usable_in(options.mode)
    if options.check:
        _look_for_programs(options.check, root, emit)
    elif flags := lacking(TurnOptions(), TurnOptions(proof=given.proof)):
        emit(Notice(f"Without a check, {' and '.join(flags)} can do nothing.", "warning"))
    _check_grants(settings, root, emit)
    if options.isolation.on:
        options = options.with_values({"isolation": _isolation(options, env, emit)})
    if options.permissions.protect or settings.protect:
        from kodik_cli.checkpoints.protected import settle_globs

        protect = settle_globs(options.permissions.protect, env.workspace, settings, emit)
        options = options.with_values({"permissions.protect": protect})
    return options


def _isolation(options: ResolvedOptions, env: Environment, emit: Emit) -> Isolation:
    isolation, mode = options.isolation, options.mode
    if mode not in WRITING_MODES:
        emit(Notice(f"{mode.title()} mode changes nothing, so it needs no copy and runs once."))
        return Isolation(setup=isolation.setup)
    if isolation.needs_check and not options.check:
        raise UsageError("--attempts and --escalate need --check, which tells a good attempt.")
    # A wrong name would otherwise show only when all the other attempts have been paid for.
    for model in isolation.escalate:
        connect(model, env.settings, env.profile, CancelToken(), ignore, offline=True)
    if isolation.commits:
        from kodik_cli.isolation.commits import Repository

        Repository(env.workspace.root).require_ready([isolation.branch] if isolation.branch else [])
    inside = f"^{re.escape(str(env.workspace.root))}(?=/)"
    globs = (re.sub(inside, "", each) for each in isolation.deliver)
    return replace(isolation, deliver=tuple(globs))


def _look_for_programs(check: str, root: Path, emit: Emit) -> None:
    from kodik_cli.shell.operands import missing_programs

    for name in missing_programs(check, root):
        text = f"The check `{check}` runs {name}, which was not found."
        local = (f"{folder}/{name}" for folder in (".venv/bin", "venv/bin", "node_modules/.bin"))
        near = next((path for path in local if "/" not in name and os.path.exists(root / path)), "")
        hint = f"Did you mean {near}?" if near else "It will fail unless the turn provides that."
        emit(Notice(f"{text} {hint}", "warning"))


def _check_grants(settings: Settings, root: Path, emit: Emit) -> None:
    for folder in settings.allow_write:
        if not os.path.exists(root / os.path.expanduser(folder)):
            text = f"The setting allow_write names {folder}, which does not exist."
            emit(Notice(text, "warning"))
    for host in settings.allow_host:
        from kodik_cli.sandbox.hosts import parse_host

        try:
            parse_host(host)
        except UsageError as error:
            raise UsageError(f"The setting allow_host: {error}") from None
