"""An answer under a change: the tokens that would differ, and their bars before and after."""

from collections import Counter

from msgspec import structs

from lmtui.comparison.replay import Replay, ReplayedToken
from lmtui.decoding.events import Candidate
from lmtui.render.lines import Line, Span, fit, grid, wrap
from lmtui.text.figures import bar, count, percent
from lmtui.text.visible import token_label


def summary(replay: Replay) -> str:
    """Says how many tokens change, where the first is, and how the log-probability moves."""
    tokens, parts = replay.tokens, []
    if any(each.noise for each in tokens):
        verb = "changes" if replay.changed == 1 else "change"
        told = f"{replay.changed:,} of {count(len(tokens), 'token')} {verb}"
        parts.append(told if replay.changed else "No token changes")
    if replay.first is not None and (other := tokens[replay.first].replacement):
        swap = f"{_quoted(tokens[replay.first].candidate)} → {_quoted(other)}"
        parts.append(f"first at token {replay.first + 1:,}, {swap}")
    if replay.ends is not None:
        parts.append(f"it would end after {count(replay.ends, 'token')}")
    line = " · ".join([*parts, _logprob(replay)])
    return line[0].upper() + line[1:]


def about_noise(replay: Replay) -> str:
    """Says which tokens had no recorded noise, and what they got. Empty if all had it."""
    judged = replay.tokens[: replay.ends]
    kinds = Counter(each.noise for each in judged)

    def some(number: int) -> str:
        return "this answer" if number == len(judged) else count(number, "token")

    told = []
    if number := kinds["inferred"]:
        told.append(
            f"No noise is recorded for {some(number)}, so noise that is consistent with the text "
            "was sampled."
        )
    if number := kinds[None]:
        told.append(
            f"For {some(number)} only the probabilities are compared: the settings cannot draw "
            "the text there."
        )
    return " ".join(told)


def marked_text(replay: Replay, width: int) -> list[Line]:
    """Draws the answer with each changed token struck out, and the other one after it."""
    spans: list[Span] = []
    for place, token in enumerate(replay.tokens):
        if other := token.replacement:
            word = token.text.lstrip(" ")
            spans += [(token.text.removesuffix(word), ""), (word, "bad strike")]
            spans.append((f"[{token_label(other.piece)}]", "good"))
        else:
            is_unwritten = replay.ends is not None and place >= replay.ends
            spans.append((token.text, "dim strike" if is_unwritten else ""))
    return wrap(spans, width)


def most_moved(replay: Replay, width: int, rows: int = 5) -> list[Line]:
    """Lists the tokens whose probability the change moves most, if it moves any."""
    moved = [(at, each) for at, each in enumerate(replay.tokens) if abs(each.p_vs - each.p) > 5e-4]
    moved.sort(key=lambda pair: -abs(pair[1].p_vs - pair[1].p))
    table = [
        (token_label(each.candidate.piece), f"{at + 1:,}", percent(each.p), percent(each.p_vs))
        for at, each in moved[:rows]
    ]
    return grid(("moved most", ">token", ">before", ">after"), table, width) if table else []


def likeliest(token: ReplayedToken, rows: int) -> ReplayedToken:
    """Keeps the token, its replacement, and as many of the likeliest others as fill the rows."""
    pairs = list(zip(token.candidates, token.candidates_vs, strict=True))
    ranked = sorted(
        pairs, key=lambda p: (p[0].id not in (token.id, token.instead), -max(p[0].p, p[1].p))
    )
    kept = [pair for pair in pairs if pair in ranked[: max(rows, 2)]]
    return structs.replace(
        token, candidates=[old for old, _ in kept], candidates_vs=[new for _, new in kept]
    )


def before_and_after(token: ReplayedToken, width: int) -> list[Line]:
    """Draws each candidate's chance in the draw, on both sides. A full bar is 100%."""
    name = max(min(16, width // 4), 6)
    room = max((width - name - 2) // 2, 9)
    titles = [(fit(" before", room), "series0"), (fit(" after", room), "series1")]
    lines: list[Line] = [[(fit("  chance", name + 2), "dim"), *titles]]
    for old, new in zip(token.candidates, token.candidates_vs, strict=True):
        mark, role = {token.id: ("▸", "title"), token.instead: ("→", "good")}.get(old.id, (" ", ""))
        line = [(f"{mark} ", "accent"), (fit(token_label(old.piece), name), role)]
        for each, colour in ((old, "series0"), (new, "series1")):
            if each.cut_by:
                line.append((fit(f" cut by {each.cut_by}", room), "dim"))
            else:
                p = each.p_sampled or 0.0
                line += [(f" {percent(p):>6} ", ""), (bar(p, room - 8), colour)]
        lines.append(line)
    return lines


def _logprob(replay: Replay) -> str:
    """Settings leave the model's own figure as it is, so the sampler's is given for them."""
    old, new, name = replay.logprob, replay.logprob_vs, "log-probability"
    if old == new and replay.sampled_logprob is not None:
        if replay.sampled_logprob_vs is None:
            return "the sampler could no longer write this answer"
        if replay.sampled_logprob != replay.sampled_logprob_vs:
            old, new = replay.sampled_logprob, replay.sampled_logprob_vs
            name = "log-probability after the sampler"
    return f"{name} {old:.2f} → {new:.2f} ({new - old:+.2f})"


def _quoted(candidate: Candidate) -> str:
    return f"“{token_label(candidate.piece)}”"
