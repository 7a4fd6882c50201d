"""The part of a plan that says which columns become tokens or images, and how."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from leanfeed._errors import InputError, quote
from leanfeed._packing.blueprint import Target
from leanfeed._packing.options import Key, PackOptions
from leanfeed._packing.planning.findings import Findings
from leanfeed._packing.tokenizers import Tokenizer
from leanfeed._packing.writing.images import are_images
from leanfeed._packing.writing.tokens import tokens_of
from leanfeed._schema import Field, Schema
from leanfeed._schema.cells import Cells
from leanfeed._schema.inference import Finding
from leanfeed._schema.raw import Lists
from leanfeed._schema.vocabulary import FUNCTIONS, Vocabulary

_IDS = Tokenizer("ids")


@dataclass(frozen=True)
class Media:
    """`by_name` spreads an option over the columns that its keys stand for."""

    options: PackOptions
    findings: Findings
    by_name: Callable[[str, Mapping[Key, Any]], dict[str, Any]]

    def fresh(self, targets: list[Target]) -> list[Target]:
        targets = [self._as_image(t) if self._is_image(t) else t for t in targets]
        tokenizers = self._tokenizers(targets)
        vocabularies = self.by_name("vocabulary", self.options.vocabulary)
        targets = [
            self._as_tokens(target, tokenizers[target.name], vocabularies.get(target.name))
            if target.name in tokenizers
            else target
            for target in targets
        ]
        self._check_use(targets)
        return targets

    def alike(self, targets: list[Target], like: Schema) -> list[Target]:
        given = self.by_name("tokenize", self.options.tokenize)
        if given and not any(field.kind == "tokens" for field in like.fields.values()):
            raise InputError("The other store has no tokens.\nLeave out tokenize=, or like=.")
        return [self._like(t, like.fields[t.field], given.get(t.name)) for t in targets]

    def _like(self, target: Target, field: Field, given: Tokenizer | None) -> Target:
        if field.kind == "image":
            return replace(target, finding=Finding("image"), settings={})
        if field.kind != "tokens":
            return target
        Vocabulary.of(field)  # refuses a tokenizer of a later release
        kind = field.options["tokenizer"]
        name = quote(target.name)
        if self._holds_ids(target):
            return _tokenized(target, tokenizer=_IDS)
        if kind == "ids" and field.words is not None:
            kind = given.kind if given and given.kind != "pretrained" else "words"
        if kind == "ids" or (given and given.kind != kind):
            raise InputError(
                f"The other store's {name} was not tokenized by {given.kind if given else 'words'}."
                "\nLeave out tokenize= to keep its way, or leave out like=."
            )
        function = FUNCTIONS.get(field.options.get("function", ""))
        if kind == "function" and not (given or function):
            raise InputError(
                f"The other store's {name} was tokenized by a function, which a store can't keep."
                "\nPass the same function as tokenize=."
            )
        tokenizer = given or Tokenizer(kind, function=function)
        return _tokenized(target, tokenizer=tokenizer, gives_ids=field.words is None)

    def _is_image(self, target: Target) -> bool:
        kind = target.finding.kind
        may_be = kind == "bytes" and not target.told
        return kind == "image" or (may_be and are_images(self.findings.pieces(target.name)))

    def _as_image(self, target: Target) -> Target:
        settings = {"size": self.options.image_size, "mode": self.options.image_mode}
        return replace(target, finding=Finding("image"), told=True, settings=settings)

    def _tokenizers(self, targets: list[Target]) -> dict[str, Tokenizer]:
        """By column. One tokenizer for all takes the free text, or else what comes nearest."""
        options = self.options
        named = self.by_name("tokenize", {k: v for k, v in options.tokenize.items() if k != "*"})
        is_label = {t.name: t.role == "y" and bool(options.label) for t in targets}
        if labels := [name for name in named if is_label.get(name)]:
            raise InputError(f"{quote(labels[0])} can't be both tokenized and the label.")
        ids = {t.name: _IDS for t in targets if t.finding.kind == "tokens"}
        if "*" not in options.tokenize:
            return named | ids
        free = [t for t in targets if not is_label[t.name]]
        # Few or short sentences look like categories, and in a field called y, like classes.
        maybe = [t for t in free if t.finding.kind == "category" and (t.role == "y" or not t.told)]
        texts = [t for t in free if t.finding.kind == "text"]
        texts += [t for t in maybe if self._has_words(t, 2 if t.role == "y" else 4)]
        texts = texts or (maybe if len(maybe) == 1 else [t for t in maybe if self._has_words(t, 2)])
        if not (texts or named or ids):
            raise InputError(
                "tokenize= found no column of free text.\n"
                'Name one, as in tokenize={"review": "words"}, or pass format="text" for lines.'
            )
        return {t.name: options.tokenize["*"] for t in texts} | named | ids

    def _as_tokens(self, target: Target, tokenizer: Tokenizer, vocabulary: Any) -> Target:
        if tokenizer.kind == "pretrained" and vocabulary is not None:
            raise InputError("A Hugging Face tokenizer has its vocabulary. Leave out vocabulary=.")
        if tokenizer is not _IDS and target.finding.kind in ("array", "list", "sparse", "image"):
            raise InputError(f"Column {quote(target.name)} holds no text to tokenize.")
        return _tokenized(
            replace(target, role="field", field=target.name),
            tokenizer=tokenizer,
            vocabulary=vocabulary,
            shared=self.options.shared_vocabulary,
            gives_ids=self._gives_ids(target, tokenizer),
            groundhog=tokenizer is _IDS,
        )

    def _check_use(self, targets: list[Target]) -> None:
        """Refuse options that would do nothing."""
        options = self.options
        kinds = {target.finding.kind for target in targets}
        if (options.vocabulary or options.shared_vocabulary) and "tokens" not in kinds:
            raise InputError('A vocabulary needs tokens. Pass tokenize="words" too.')
        if (options.image_size or options.image_mode) and "image" not in kinds:
            raise InputError(
                "image_size and image_mode found no column of images.\n"
                'Name one, as in types={"photo": "image"}.'
            )
        sizes = {t.settings["vocabulary"] for t in targets if t.finding.kind == "tokens"}
        if options.shared_vocabulary and len(sizes) > 1:
            raise InputError("With shared_vocabulary=True, pass one vocabulary= for all fields.")

    def _gives_ids(self, target: Target, tokenizer: Tokenizer) -> bool:
        """Whether a function returns ids, and not strings, as its first token shows."""
        for cells in self._strings(target) if tokenizer.function else ():
            for row in range(len(cells)):
                for token in tokens_of(tokenizer, cells[row : row + 1].strings()[0]):
                    return not isinstance(token, str)
        return False

    def _holds_ids(self, target: Target) -> bool:
        return any(isinstance(piece, Lists) for piece in self.findings.pieces(target.name))

    def _has_words(self, target: Target, least: int) -> bool:
        """Whether most of the sample's texts have this many words."""
        texts = [text for cells in self._strings(target) for text in cells[:100].raw() if text]
        return 2 * sum(text.count(b" ") + 1 >= least for text in texts) > len(texts)

    def _strings(self, target: Target) -> list[Cells]:
        return [piece for piece in self.findings.pieces(target.name) if isinstance(piece, Cells)]


def _tokenized(target: Target, **settings: Any) -> Target:
    return replace(target, finding=Finding("tokens"), told=True, seeds=(), settings=settings)
