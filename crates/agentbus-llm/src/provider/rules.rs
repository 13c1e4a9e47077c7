//! The providers' rules, as data.
//!
//! A client begins with the rules of its provider, if it knows the host. A gateway may stand for any
//! provider, so a client also takes up a rule when a server's refusal has its words.

use std::collections::BTreeSet;

use Rule::*;

/// Something that some servers require. [`adapt`](super::adapt) says what is done for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    /// OpenAI's reasoning models need that in place of `max_tokens`, and Ollama ignores it.
    MaxCompletionTokens,
    NoStreamOptions,
    /// The user and the model take turns, and a tool's result counts as the user's.
    Alternate,
    UserFirst,
    /// A call's id has up to 40 letters, digits, `_` and `-`, and no other call has it.
    PlainIds,
    /// A call's id has exactly nine letters and digits.
    ShortIds,
    /// A history may have calls only if the request offers tools.
    CallsNeedTools,
    /// Each of the model's messages has `reasoning_content`.
    NeedsReasoning,
    /// The first call of each message has a thought signature.
    NeedsSignatures,
    /// Signed reasoning holds only after the very messages that it was made for.
    NoEarlierReasoning,
    NoReasoning,
    NoThinkingOption,
    ToolsNeedNoReasoningEffort,
    NoForcedTool,
    /// The schema of an answer has no bounds on numbers, texts or lists.
    PlainSchema,
    NoJsonSchema,
    NoFormat,
    /// The model needs the Responses API, if the server has that.
    PrefersResponses,
    NoResponses,
    /// The program has chosen that API.
    OnlyResponses,
    NoEncryptedReasoning,
    NoCacheControl,
}

impl Rule {
    /// Whether it holds for the server, and not only for the request that was refused.
    pub(super) fn lasts(self) -> bool {
        !matches!(self, NoReasoning | NoThinkingOption | NoFormat)
    }
}

/// The rules that one server has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rules {
    pub(super) set: BTreeSet<Rule>,
    /// Other servers' fields of a message or a call, which this one refuses.
    pub(super) refused_fields: BTreeSet<String>,
}

impl Rules {
    pub(crate) fn has(&self, rule: Rule) -> bool {
        self.set.contains(&rule)
    }

    pub(crate) fn uses_responses(&self) -> bool {
        self.has(OnlyResponses) || self.has(PrefersResponses) && !self.has(NoResponses)
    }
}

pub(crate) struct Provider {
    /// Its `api_type` in a `config_list`.
    pub(crate) name: &'static str,
    /// That of its OpenAI-compatible API, if it has one for all users.
    pub(crate) base_url: Option<&'static str>,
    pub(crate) key_variable: Option<&'static str>,
    pub(super) rules: &'static [Rule],
    pub(super) refused_fields: &'static [&'static str],
}

impl Provider {
    /// That of OpenTelemetry's conventions.
    pub(crate) fn telemetry_name(&self) -> &'static str {
        match self.name {
            "google" => "gcp.gemini",
            "mistral" => "mistral_ai",
            "azure" => "azure.ai.openai",
            "bedrock" => "aws.bedrock",
            name => name,
        }
    }
}

const REASONING: &[&str] = &["reasoning_content", "reasoning_details"];

const fn provider(
    name: &'static str,
    base_url: &'static str,
    key_variable: &'static str,
    rules: &'static [Rule],
    refused_fields: &'static [&'static str],
) -> Provider {
    Provider {
        name,
        base_url: Some(base_url),
        key_variable: Some(key_variable),
        rules,
        refused_fields,
    }
}

#[rustfmt::skip]
pub(crate) static PROVIDERS: &[Provider] = &[
    provider("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", &[MaxCompletionTokens, PlainIds], &[]),
    provider("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", &[UserFirst, PlainIds, PlainSchema], &[]),
    provider("google", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", &[UserFirst], &[]),
    provider("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", &[Alternate, ShortIds], REASONING),
    provider("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", &[], REASONING),
    provider("cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", &[], REASONING),
    provider("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", &[NoJsonSchema, NoForcedTool], &[]),
    provider("together", "https://api.together.xyz/v1", "TOGETHER_API_KEY", &[], &[]),
    provider("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", &[], &[]),
    Provider { key_variable: None, ..provider("ollama", "http://localhost:11434/v1", "", &[], &[]) },
    Provider { base_url: None, ..provider("azure", "", "AZURE_OPENAI_API_KEY", &[PlainIds], &[]) },
    // genai sends it neither a tool choice nor a format.
    Provider { base_url: None, ..provider("bedrock", "", "AWS_BEARER_TOKEN_BEDROCK", &[Alternate, UserFirst, PlainIds, CallsNeedTools, NoForcedTool, NoFormat], &[]) },
];

/// A refusal that has all the words of a row, in lower case, calls for its rule. The first row counts whose
/// rule would change the request.
pub(super) const REFUSALS: &[(&[&str], Rule)] = &[
    (&["stream_options"], NoStreamOptions),
    (&["v1/responses"], PrefersResponses),
    (&["encrypted content is not supported"], NoEncryptedReasoning),
    (&["invalid_encrypted_content"], NoEarlierReasoning),
    (&["invalid_encrypted_content"], NoReasoning),
    (&["cache_control"], NoCacheControl),
    (&["max_completion_tokens", "unsupported"], MaxCompletionTokens),
    (&["role 'user' after role 'tool'"], Alternate),
    (&["must alternate"], Alternate),
    (&["must start with a user message"], UserFirst),
    (&["tool call id", "length of 9"], ShortIds),
    (&[".id", "too long"], PlainIds),
    (&[".id", "pattern"], PlainIds),
    (&[".call_id", "too long"], PlainIds),
    (&["tooluseid"], PlainIds),
    (&["toolconfig field must be defined"], CallsNeedTools),
    (&["reasoning_content", "passed back"], NeedsReasoning),
    (&["reasoning_content", "missing"], NeedsReasoning),
    (&["missing a thought_signature"], NeedsSignatures),
    (&["invalid", "signature"], NoEarlierReasoning),
    (&["invalid", "signature"], NoReasoning),
    (&["must start with a thinking block"], NoThinkingOption),
    (&["function tools with reasoning_effort"], ToolsNeedNoReasoningEffort),
    (&["tool_choice"], NoForcedTool),
    (&["toolchoice"], NoForcedTool),
    (&["format.schema", "is not supported"], PlainSchema),
    (&["response_format type is unavailable"], NoJsonSchema),
    (&["does not support", "json_schema"], NoJsonSchema),
    (&["response_format"], NoFormat),
    (&["format.schema"], NoFormat),
    (&["text.format"], NoFormat),
    (&["json mode"], NoFormat),
    (&["mime type", "application/json"], NoFormat),
];

/// A refusal that names a field of a message and has one of these is a refusal of that field.
pub(super) const UNKNOWN_FIELD: &[&str] = &[
    "unsupported",
    "extra_forbidden",
    "not permitted",
    "unknown",
    "unrecognized",
    "invalid value",
];

/// A refusal that has one of each says that the request does not fit the model's context.
pub(super) const TOO_LONG: [&[&str]; 2] = [
    &["context", "token", "prompt", "input is", "length of the messages"],
    &[
        "exceed",
        "too long",
        "too large",
        "too many",
        "maximum",
        "reduce",
        "per request",
        "greater than",
        "longer than",
    ],
];

/// In such a refusal, the size of the context follows one of these.
pub(super) const CONTEXT_SIZE: &[&str] = &[
    "context length is ",
    "context size (",
    "model length of ",
    "model with ",
    "limit of ",
    "limit is ",
    "tokens allowed (",
    "tokens > ",
];

/// A refusal that has one of these words may be about an image or a file.
pub(super) const ABOUT_ATTACHMENTS: &str =
    "image images file files pdf document documents audio media mime multimodal vision base64";

/// The codes of errors which say that the model's output was no valid call or JSON.
pub(crate) const INVALID_OUTPUT: &[&str] = &["tool_use_failed", "json_validate_failed"];

/// The status that an error of this type would have had, had it not come within a stream.
pub(super) const STATUS_OF_TYPE: &[(&str, u16)] = &[
    ("overloaded_error", 529),
    ("rate_limit_error", 429),
    ("api_error", 500),
    ("server_error", 500),
    ("rate_limit_exceeded", 429),
];

/// genai would replace a tool of such a name with the provider's own, which no approver sees.
pub(super) const BUILT_IN_TOOLS: &[&str] =
    &["web_search", "googleSearch", "googleSearchRetrieval", "codeExecution", "urlContext"];
