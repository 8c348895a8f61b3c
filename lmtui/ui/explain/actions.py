"""The rows that attribution and confidence add to the Write screen's actions."""

from typing import TYPE_CHECKING

from lmtui.ui.actions import Action, Argument

if TYPE_CHECKING:
    from lmtui.ui.write.screen import WriteScreen

INQUIRY_ACTIONS: tuple[Action["WriteScreen"], ...] = (
    Action(
        "attribute_token",
        "y",
        "Light up the sources of this word, or of the selection",
        lambda s: s.attribute(),
        "sources",
        "text candidates",
    ),
    Action(
        "attribute",
        "alt+w",
        "Why did it say that? Light up the answer's sources",
        lambda s: s.attribute(),
        slash="sources",
        synonyms="attribute, attribution, cite, citations",
    ),
    Action(
        "confidence_here",
        "u",
        "Sample this answer, to see how sure the model is",
        lambda s: s.confidence(),
        "sure?",
        "text candidates",
    ),
    Action(
        "confidence",
        "alt+u",
        "How sure is it? Score the greedy answer, and group samples that agree",
        lambda s: s.confidence(),
        synonyms="sure, uncertainty, semantic entropy, hallucination",
        argument=Argument("SAMPLES", lambda s, text: s.confidence(text)),
    ),
    Action(
        "refine_source",
        "enter right",
        "Weigh the sentences or words inside this source",
        lambda s: s.inquirer.refine(),
        "refine",
        "inquiry",
        when=lambda s: s.inquirer.has_sources,
    ),
    Action(
        "leave_source",
        "left backspace",
        "Go back to the sources before",
        lambda s: s.inquirer.back(),
        "back",
        "inquiry",
        when=lambda s: s.inquirer.has_sources,
    ),
    Action(
        "next_scope",
        "y",
        "Explain the word, its sentence or the whole answer",
        lambda s: s.inquirer.next_scope(),
        "word/sentence/all",
        "inquiry",
        when=lambda s: s.inquirer.has_sources,
    ),
    Action(
        "open_group",
        "enter",
        "Open this group's answer as a branch",
        lambda s: s.inquirer.open_group(),
        "open",
        "inquiry",
        when=lambda s: not s.inquirer.has_sources,
    ),
    Action(
        "more_samples",
        "+ =",
        "Sample twice as many answers",
        lambda s: s.inquirer.more_samples(),
        "more samples",
        "inquiry",
        when=lambda s: not s.inquirer.has_sources,
    ),
    Action(
        "next_agreement",
        "a",
        "Judge agreement by key words, exact text or last number",
        lambda s: s.inquirer.next_agreement(),
        "agreement",
        "inquiry",
        when=lambda s: not s.inquirer.has_sources,
    ),
)
