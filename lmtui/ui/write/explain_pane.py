"""The pane that lists an answer's sources, or its groups of samples."""

from lmtui.interpret.confidence import Confidence
from lmtui.render import explanations
from lmtui.render.lines import fit, paragraph
from lmtui.result import Result
from lmtui.sessions.branch import join
from lmtui.ui.explain.listing import Listing, ListingPane, progress_line, warning_lines
from lmtui.ui.write.explain import AttributionState, ConfidenceState

_BORDER = 2
_FEWEST_ROWS = 5


class ExplainPane(ListingPane):
    """Draws whichever of attribution and confidence is shown."""

    DEFAULT_CSS = """
    ExplainPane {
        display: none;
        padding: 0 1 0 0;
        border: round $border-blurred;
        border-title-color: $foreground;
        border-subtitle-color: $text-muted;
    }
    ExplainPane:focus { border: round $border; border-title-color: $border; }
    """

    def __init__(self) -> None:
        super().__init__("inquiry")

    def draw(self, shown: AttributionState | ConfidenceState) -> None:
        if isinstance(shown, AttributionState):
            result = shown.attribution.level.result
            text = fit(join(shown.explained).strip() or "∎", self.size.width - 24).rstrip()
            facts = [shown.intervention.summary]
            facts += [explanations.method(result), _engine(result)] if result else []
            self.entitle(f"Where “{text}” came from", " · ".join(filter(None, facts)))
            self.show_attribution(shown.attribution)
        else:
            facts = [shown.job.request.intervention.summary]
            if shown.result:
                facts += [explanations.sampling(shown.result), _engine(shown.result)]
            self.entitle("How sure is it?", " · ".join(filter(None, facts)))
            state = (shown.result, shown.job.samples, shown.work.is_running)
            self.show(shown, state, lambda width: _confidence_listing(*state, width))
        wanted = max(sum(map(len, self.listing)), _FEWEST_ROWS) + _BORDER
        self.styles.height = min(wanted, (self.app.size.height - 4) // 2)


def _confidence_listing(
    result: Confidence | None, total: int, is_running: bool, width: int
) -> Listing:
    if result is None:
        return Listing([progress_line("Sampling answers", 0, total, is_running)], [])
    heading = explanations.headline(result, width)
    if result.is_final:
        heading += paragraph(explanations.entropy(result), width)
    else:
        heading.append(progress_line("Sampling answers", result.samples, total, is_running))
    heading += warning_lines(result, width) + explanations.agreement(result, width)
    return Listing(heading, explanations.groups(result.groups, width))


def _engine(result: Result) -> str:
    """Returns the engine that measured a result. The header already names the model."""
    return result.provenance.models[0].engine
