"""A byte-level tokenizer with whole tokens for common words, and letter pairs for the rest."""

from string import ascii_lowercase

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

_WORDS = """
yes no stay up right down left release a an the of to in on at by for from with into onto through
and or not is are was has have had do does did can will should must you your it its that this what
when before after now next only true false answer reply json user assistant model system picture
pictures show grid game time order traveller holder pink triangle orange disc blue diamond grey
yellow light green red dark room star gate lever open closed barred cell cells hidden get walk
walking hold holds holding let letting go loses wastes move step colour see seen saw cross crossed
know knows believe think goal partner
"""


def make_tokenizer(control, eos, bos=None, adds_bos=False, **named):
    """`control` lists special tokens; `named` ones, such as image_token, become attributes."""
    letters = ["Ġ", *ascii_lowercase]  # Ġ is the byte-level spelling of a space
    merges = [(first, second) for first in letters for second in "etaoinsr"]
    words = [
        space + form
        for word in _WORDS.split()
        for form in (word, word.capitalize())
        for space in ("", "Ġ")
    ]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), *words]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    core = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=True))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<pad>", eos, *filter(None, [bos]), *control, *named.values()])
    if adds_bos:
        core.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, core.token_to_id(bos))]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token=bos,
        eos_token=eos,
        pad_token="<pad>",
        extra_special_tokens=named,
        model_max_length=8192,
    )
