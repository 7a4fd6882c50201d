"""The part of a plan that says which columns become tokens, images or sounds, and how."""

import re
from dataclasses import dataclass, replace

from leanfeed._columns.chats import PROMPT, Chat
from leanfeed._columns.media.audio import Audio
from leanfeed._columns.media.images import Image, Mask
from leanfeed._columns.packing.word_lists import sampled
from leanfeed._columns.registry import NAMEABLE, named
from leanfeed._columns.strings import Bytes, Encoded, Json, Text
from leanfeed._columns.tokenizing import Tokenizing, tokens_of
from leanfeed._columns.tokens import Tokens
from leanfeed._errors import InputError, quote
from leanfeed._packing.blueprint import Planned
from leanfeed._packing.options import PackOptions
from leanfeed._packing.planning.findings import Findings
from leanfeed._packing.planning.names import ColumnNames
from leanfeed._packing.tokenizers import GivenWords, Tokenizer
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import Lists
from leanfeed._schema.vocabulary import FUNCTIONS, Vocabulary
from leanfeed._sources.binary import groundhog

_IDS = Tokenizer("ids")
_is_chat = re.compile(rb'(?s)\s*\[\s*\{.*"(role|from)"\s*:\s*"(user|human|system)"').match


@dataclass(frozen=True)
class Media:
    options: PackOptions
    findings: Findings
    names: ColumnNames

    def fresh(self, targets: list[Planned]) -> list[Planned]:
        targets = self._with_masks([self._as_encoded(target) for target in targets])
        targets = [self._with_media_options(target) for target in targets]
        if self.options.chat:
            targets = self._with_chats(targets)
        tokenizers = self._tokenizers(targets)
        vocabularies = self.names.by_name("vocabulary", self.options.vocabulary)
        targets = [
            self._as_tokens(target, tokenizers[target.name], vocabularies.get(target.name))
            if target.name in tokenizers
            else target
            for target in targets
        ]
        self._check_use(targets, vocabularies)
        return targets

    def alike(self, targets: list[Planned]) -> list[Planned]:
        given = self.names.by_name("tokenize", self.options.tokenize)
        if given and not any(target.type.is_tokens for target in targets):
            raise InputError("The other store has no tokens.\nLeave out tokenize=, or like=.")
        return [self._like(target, given.get(target.name)) for target in targets]

    def _like(self, target: Planned, given: Tokenizer | None) -> Planned:
        tokens = target.type
        if not isinstance(tokens, Tokens):
            return target
        field = tokens.stored
        if isinstance(tokens, Chat):
            return replace(
                target, type=replace(tokens, tokenizing=Tokenizing(Tokenizer("pretrained")))
            )
        Vocabulary(field)  # refuses a tokenizer of a later release
        kind = field.options["tokenizer"]
        name = quote(target.name)
        if self._holds_ids(target):
            return replace(target, type=replace(tokens, tokenizing=Tokenizing(_IDS)))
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
        how = Tokenizing(given or Tokenizer(kind, function=function), gives_ids=field.words is None)
        return replace(target, type=replace(tokens, tokenizing=how))

    def _as_encoded(self, target: Planned) -> Planned:
        """Bytes as the type that knows them, such as images, with the options for that."""
        if type(target.type) is Bytes and not target.told:
            sample = self.findings.pieces(target.name)
            for kind in map(named, NAMEABLE):
                if kind.claims(sample):
                    target = replace(target, type=kind.of(target.type.options()), told=True)
        return target

    def _with_masks(self, targets: list[Planned]) -> list[Planned]:
        """Beside other images, those that look like masks are, unless `types` says otherwise."""
        images = [target.name for target in targets if isinstance(target.type, Image)]
        told = self.names.by_name("types", self.options.types)
        masks = [
            it for it in images if it not in told and Mask.may_be(it, self.findings.pieces(it))
        ]
        if len(masks) == len(images):
            return targets
        return [replace(it, type=Mask(flat=False)) if it.name in masks else it for it in targets]

    def _with_media_options(self, target: Planned) -> Planned:
        options = self.options
        kind = target.type
        if isinstance(kind, Image):
            mode = None if isinstance(kind, Mask) else options.image_mode
            kind = replace(kind, size=options.image_size, mode=mode, exif=options.exif)
        elif isinstance(kind, Audio):
            kind = replace(kind, rate=options.sample_rate)
        return replace(target, type=kind)

    def _with_chats(self, targets: list[Planned]) -> list[Planned]:
        names = self.names.find("chat", self.options.chat)
        if len(names) > 1 and PROMPT in names:
            names.remove(PROMPT)
        tokenizers = self.names.by_name("tokenize", self.options.tokenize)
        chats = {}
        for name in names:
            if name not in tokenizers or tokenizers[name].kind != "pretrained":
                raise InputError(
                    f"chat={quote(name)} needs tokenize=, with a Hugging Face tokenizer that has a "
                    "chat template, or its name."
                )
            chats[name] = Chat(tokenizing=Tokenizing(tokenizers[name]))
        if PROMPT in self.names.all and all(target.name != PROMPT for target in targets):
            self._check_no_prompt_needed(names)
        return [
            replace(it, role="field", field=it.name, type=chats[it.name], told=True)
            if it.name in chats
            else it
            for it in targets
        ]

    def _check_no_prompt_needed(self, names: list[str]) -> None:
        for name in names:
            if not all(map(_is_chat, self._first_texts(name))):
                raise InputError(
                    f"The answers of {quote(name)} need {quote(PROMPT)}, so keep that column."
                )

    def _first_texts(self, name: str) -> list[bytes]:
        pieces = (piece for piece in self.findings.pieces(name) if isinstance(piece, Cells))
        return [text for cells in pieces for text in cells[:100].raw() if text]

    def _tokenizers(self, targets: list[Planned]) -> dict[str, Tokenizer]:
        """By column. One tokenizer for all takes the free text, or else what comes nearest."""
        options = self.options
        by_key = {key: it for key, it in options.tokenize.items() if key != "*"}
        chosen = self.names.by_name("tokenize", by_key)
        is_label = {t.name: t.role == "y" and bool(options.label) for t in targets}
        if labels := [name for name in chosen if is_label.get(name)]:
            raise InputError(f"{quote(labels[0])} can't be both tokenized and the label.")
        chats = [t.name for t in targets if isinstance(t.type, Chat)]
        chosen = {name: it for name, it in chosen.items() if name not in chats}
        ids = {t.name: _IDS for t in targets if t.type.is_tokens and t.name not in chats}
        if chats or "*" not in options.tokenize:
            return chosen | ids
        for target in (t for t in targets if isinstance(t.type, Json)):
            if any(map(_is_chat, self._first_texts(target.name))):
                raise InputError(
                    f"Column {quote(target.name)} holds conversations, which tokenize= alone would "
                    f"leave as they are.\nPass chat={quote(target.name)} and a chat model's "
                    'tokenizer, or name the columns to tokenize, as in tokenize={"title": "words"}.'
                )
        free = [t for t in targets if not is_label[t.name]]
        # Few or short sentences look like categories, and in a field called y, like classes.
        coded = [t for t in free if t.type.is_coded and (t.role == "y" or not t.told)]
        maybe = [t for t in coded if not t.type.shape]
        texts = [t for t in free if isinstance(t.type, Text)]
        texts += [t for t in maybe if self._has_words(t, 2 if t.role == "y" else 4)]
        texts = texts or (maybe if len(maybe) == 1 else [t for t in maybe if self._has_words(t, 2)])
        texts = texts or [t for t in coded if t.type.shape]
        if not (texts or chosen or ids):
            raise InputError(
                "tokenize= found no column of free text.\n"
                'Name one, as in tokenize={"review": "words"}, or pass format="text" for lines.'
            )
        return {t.name: options.tokenize["*"] for t in texts} | chosen | ids

    def _as_tokens(
        self, target: Planned, tokenizer: Tokenizer, vocabulary: int | GivenWords | None
    ) -> Planned:
        if tokenizer.kind == "pretrained" and vocabulary is not None:
            raise InputError("A Hugging Face tokenizer has its vocabulary. Leave out vocabulary=.")
        if tokenizer is not _IDS and (target.type.is_shaped or isinstance(target.type, Encoded)):
            raise InputError(f"Column {quote(target.name)} holds no text to tokenize.")
        is_split = target.type.is_coded and tokenizer.kind == "words"
        if not (is_split or tokenizer.function) and sampled(self.findings.pieces(target.name)):
            raise InputError(
                f"Column {quote(target.name)} holds lists of strings, and not text.\n"
                "Join each list into one text, or pass types={"
                f'{quote(target.name)}: "categories"}} to give each string a code.'
            )
        how = Tokenizing(
            tokenizer,
            marks=groundhog.MARKS if tokenizer is _IDS else None,
            is_shared=self.options.shared_vocabulary,
            gives_ids=self._gives_ids(target, tokenizer),
        )
        if isinstance(vocabulary, GivenWords):
            how = replace(how, words=vocabulary.words, marks=vocabulary.marks)
        else:
            how = replace(how, size=vocabulary)
        tokens = Tokens(markers=target.type.markers, tokenizing=how)
        return replace(target, role="field", field=target.name, type=tokens, told=True)

    def _check_use(self, targets: list[Planned], vocabularies: dict[str, int | GivenWords]) -> None:
        """Refuse options that would do nothing."""
        options = self.options
        tokenized = [target.name for target in targets if target.type.is_tokens]
        has_images = any(isinstance(target.type, Image) for target in targets)
        if (options.vocabulary or options.shared_vocabulary) and not tokenized:
            raise InputError('A vocabulary needs tokens. Pass tokenize="words" too.')
        if options.sample_rate and not any(isinstance(it.type, Audio) for it in targets):
            raise InputError(
                'sample_rate found no column of sounds.\nName one, as in types={"clip": "audio"}.'
            )
        if (options.image_size or options.image_mode or options.exif) and not has_images:
            raise InputError(
                "image_size, image_mode and exif found no column of images.\n"
                'Name one, as in types={"photo": "image"}.'
            )
        sizes = {vocabularies.get(name) for name in tokenized}
        if options.shared_vocabulary and len(sizes) > 1:
            raise InputError("With shared_vocabulary=True, pass one vocabulary= for all fields.")

    def _gives_ids(self, target: Planned, tokenizer: Tokenizer) -> bool:
        """Whether a function returns ids, and not strings, as its first token shows."""
        for cells in self._strings(target) if tokenizer.function else ():
            for row in range(len(cells)):
                for token in tokens_of(tokenizer, cells[row : row + 1].strings()[0]):
                    return not isinstance(token, str)
        return False

    def _holds_ids(self, target: Planned) -> bool:
        return any(isinstance(piece, Lists) for piece in self.findings.pieces(target.name))

    def _has_words(self, target: Planned, least: int) -> bool:
        """Whether most of the sample's texts have this many words."""
        texts = self._first_texts(target.name)
        return 2 * sum(text.count(b" ") + 1 >= least for text in texts) > len(texts)

    def _strings(self, target: Planned) -> list[Cells]:
        return [piece for piece in self.findings.pieces(target.name) if isinstance(piece, Cells)]
