"""How libraries, clients, runtimes and services word a failure. Every pattern runs on a bounded text."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.IGNORECASE)


_TOOL = r"""['"`]?[\w.:-]{1,80}['"`]?"""
_REASON = (
    "bad request|unauthori[sz]ed|payment required|forbidden|not found|method not allowed|not acceptable|conflict|gone"
    "|request time-?out|precondition failed|(?:payload|content|request entity) too large|unsupported media type"
    "|unprocessable|too many requests|internal server error|not implemented|bad gateway|gateway time-?out"
    "|service (?:temporarily )?unavailable|client error|server error"
)
_SERVICE = (
    "service|server|backend|upstream|provider|api|database|db|host|gateway|system|endpoint|sandbox|network"
    "|connection|request|operation|query|call|cluster|site|tool|broker|index|cache|feed|engine|kernel|container"
)

# An agent library's frame around an error. What follows is the error itself.
FRAME = _any(
    r"An error occurred while (?:running the tool|parsing tool arguments)\.?(?: Please try again[^.]{0,30}\.)?",
    rf"An? (?:unexpected )?error occurred while (?:invoking|executing|calling) (?:the )?(?:function|tool) {_TOOL}",
    rf"Error (?:executing|invoking|calling|running|in|while \w+) (?:the )?(?:tool|function)(?: {_TOOL})?",
    r"(?:Error: )?Function failed\.(?: Exception:)?",
    rf"(?:Error: )?(?:The )?(?:Tool|Function)(?: call| execution)?(?: {_TOOL})? (?:failed|raised|errored)\b"
    r"(?: after \d+ attempts?)?",
    r"MCP error(?= -?\d)|Tool error\b|<tool_use_error>|ToolException:|I encountered an error while trying to use",
)
# The same, where the library itself says what is wrong.
FRAMED_FAILURE = _any(rf"(?:Error: )?Tool(?: call| execution)?(?: {_TOOL})? (?:timed out|was cancell?ed)")
FRAMED_MISTAKE = _any(
    rf"(?:Error: )?(?:Requested )?(?:Tool|Function) {_TOOL} (?:was )?(?:not found|does not exist|is not available)",
    rf"(?:Error: )?{_TOOL} is not a valid tool",
    r"(?:Error: )?(?:Unknown (?:tool|function)|No such tool|Model tried to call unavailable tool)",
    r"(?:Error: )?(?:Invalid (?:JSON )?(?:input|arguments) for tool|Argument parsing failed)",
    rf"Error invoking tool {_TOOL} with kwargs|The tool call with name {_TOOL} is not part of",
    r"There are \S+ tool call arguments required|The tool call arguments are malformed|Missing required argument",
    r"\d+ validation errors?(?: for |:)|Input validation error",
)
# What a library appends to any error, whoever is at fault.
SUFFIX = re.compile(r"\s(?:Please fix (?:your mistakes|the error and try again)|Fix the errors and try again)\.\s*\Z")

# The start of a text that is an error, whatever follows.
OPENING = _any(
    r"Traceback \(most recent call last\)|Exception in thread |Unhandled exception|panic: |rpc error: ",
    r"(?:\[(?:error|fatal)\]|❌|⚠️?|🚫)",
    r"(?:(?:\w+ ){0,2}(?:error|exception|failure)|fatal|failed)(?: \d{3,5}| \[\w+\]| \([^)]{1,40}\))?(?::| -) ",
    r"(?:error|exception)(?:[:!.]|\Z)|(?:an? )?(?:\w+ )?error (?:has )?occurred|something went wrong",
    r"(?-i:(?:[\w$]{1,40}(?:\.|::)){0,8}[\w$]{0,60}(?:Error|Exception|Timeout|Fault)(?: \[\w+\])?(?:: |:?\s*\Z|\())",
    r"(?-i:[\w.]{1,80}\.(?:errors|exceptions)\.\w+: |(?:Errno|Net|Faraday)::\w+)",
    r"(?:\w{1,20} )?(?:failed|unable) to \w|could(?: not|n't) \w|error (?:while|during|when|[a-z]+ing) ",
    rf"(?:HTTP(?:/[\d.]+)?(?: error| status)?:? ?[45]\d\d\b|[45]\d\d:? (?:- )?(?:{_REASON}))",
    r"(?:Client|Server) error '[45]\d\d|[45]\d\d, message=|(?:Error|Status) code:? [45]\d\d|\[(?:Errno|WinError) -?\d",
    r"HTTPS?ConnectionPool\(|\('Connection (?:aborted|broken)|<urlopen error|curl: \(\d+\)|Cannot connect to host",
    r"(?-i:\d{1,2} [A-Z_]{6,20}: |(?:connect|read|write|getaddrinfo) E[A-Z_]{4,}|(?:Get|Post|Put) \"https?://)",
    r"dial tcp|upstream connect error|<_InactiveRpcError|\((?:psycopg2|sqlite3|pymysql)\.|ORA-\d{5}|SQLSTATE\[",
    r"[^\s：:，。]{0,16}(?:错误|失败|异常|出错|エラー|失敗)[：:]",
)
HTML_TITLE = re.compile(r"<(?:title|h1)>([^<]{1,200})", re.IGNORECASE)
STATUS = _any(
    r"(?:\bHTTP(?:/[\d.]+)?(?: error| status)?|status[ _]?(?:code)?|error(?: code)?|responded with|returned|answered)"
    r"""['":= (]{0,4}([45]\d\d)\b(?![.,]\d)""",
    rf"\b([45]\d\d)[:,]? (?:- |\()?(?:{_REASON}|message=)",
)

# A broken tool, in words that a caller's mistake could be taken for.
OUTAGE_FIRST = _any(
    r"ENOTFOUND|no such host|host not found|name or service not known|invalid (?:json )?response|Expecting value: line",
    r"Unexpected token '?<|'NoneType' object|NullPointer|NullReference|Cannot read propert|nil pointer",
    r"rate.?limit|too many (?:requests|clients|connections|open files)|quota|must be retried|-3260?3\b|-3200[01]\b",
)
MISTAKE = _any(
    r"\binvalid|InvalidArg|IllegalArg|Argument(?:Null|OutOfRange)?Exception|validation|ZodError|malformed",
    r"\bmust (?:not )?(?:be|have|match|contain|exceed|start)|should (?:be|have|match)|out of range|too (?:long|short)",
    r"not a valid|(?:is|are|field) required|missing \d* ?(?:required|param|arg|field)|required (?:param|arg|field)",
    r"unexpected keyword|does not match format|could not convert|cannot be (?:empty|null|blank|negative|in the)",
    r"not.?found|no such (?!host)|does(?: not|n't) exist|unknown (?!error|host|reason|exception)\w|unsupported",
    r"\bno \w+(?: \w+)? (?:with|named|found|match)|already.?(?:exists|taken|booked|in use)|duplicate|syntax error",
    r"unauthori[sz]ed|unauthenticated|forbidden|(?:permission|access).?denied|not.?(?:allowed|permitted|authori[sz]ed)",
    r"declined|insufficient.(?:funds|balance|stock|perm)|bad.?(?:request|user.input)|unprocessable|FAILED.?PRECOND",
    r"-3260[012]\b|-32700\b|(?:Value|Key|Range|Permission|Integrity)Error|violates|not_in_channel|not supported",
    r"参数|不能为空|无效|不存在|未找到|找不到|格式|必须|不合法|非法|权限|余额不足|不支持|缺少|不正确",
    r"入力|不正|無効|見つかりません|存在しません|必須|指定してください|権限|正しくありません|残高不足",
)
OUTAGE = _any(
    r"timed?[ _-]?out|deadline.?exceeded|unavailable|unreachable|overloaded|maintenance|throttl|circuit|deadlock",
    r"connection.?(?:error|refused|reset|closed|aborted|lost|fail|attempts)|(?:re|dis)connect|socket hang|broken pipe",
    r"(?:not|n't|unable to|failed to) (?:connect|reach|respond|answer|start)|not (?:executed|responding|running)",
    r"E(?:CONN|TIMEDOUT|AI_AGAIN|HOSTUNREACH|PIPE)|fetch failed|bad gateway|internal.(?:server.)?error|is down",
    r"no healthy|is locked|try again later|resource.?exhausted|out of memory|no space left|rate.?limit|crashed",
    r"超时|不可用|繁忙|限流|频繁|连接|维护|稍后|内部错误|タイムアウト|接続|利用できません|混み合|メンテナンス|しばらく",
)

# A whole short text that reports trouble, though nothing marks it as an error.
BARE_FAILURE = _any(
    r"(?:the )?(?:read |connect |connection |request |operation )?(?:timed out|timeout)(?: after| of| exceeded|\W*\Z)",
    rf"(?:sorry, |oops,? )?(?:[\w'-]+ ){{0,5}}(?:{_SERVICE})s? (?:is |are |was |has |seems )?"
    r"(?:currently |temporarily |still )?(?:unavailable|unreachable|down\b|overloaded|offline|busy|locked|timed out"
    r"|not (?:responding|available|reachable)|under maintenance|failed|refused|reset|closed|aborted|disconnected)",
    r"(?:[\w'-]+ ){1,5}(?:did not|didn't|failed to) (?:answer|respond|reply) (?:within|in|after)\b",
    r"(?:[\w'-]+,? ){1,6}(?:is |are )?temporarily unavailable",
    r"(?:fetch failed|socket hang up|no healthy upstream|internal (?:server )?error|bad gateway|gateway time-?out"
    r"|network error|connection error|upstream request timeout|context deadline exceeded|too many requests"
    r"|all connection attempts failed|(?:api )?rate limit(?:ed| exceeded| reached)|quota exceeded|max retries exceeded"
    r"|this operation was aborted|remote end closed|broken pipe|temporary failure in name|name or service not known"
    r"|expecting value: line 1|cannot read propert|error \d+ connecting|(?:list|tuple) index out of range)",
    r"'\w+' object (?:has no attribute|is not (?:subscriptable|iterable|callable))|terminated\Z",
    r"[^「“\"]{0,24}(?:超时|不可用|繁忙|限流|过于频繁|无法连接|连接失败|维护中|内部错误|稍后[重再]试)",
    r"[^「“\"]{0,30}(?:タイムアウトし|接続できません|利用できません|混み合って|メンテナンス中|エラーが発生)",
)
BARE_MISTAKE = _any(
    r"invalid \w|missing (?:required|param|arg)|unsupported \w|unknown \w+:? ['\"]|(?:permission|access) denied",
    r"(?:not found|unauthori[sz]ed|forbidden|bad request|insufficient funds)\b|no such \w|time data '",
    r"[\w.]+\(\) (?:missing \d|got an unexpected|takes \d)|could not convert",
    r"""['"`]?[\w.\[\]]+['"`]? (?:must (?:not )?(?:be|exceed|contain|match)|is required|cannot be (?:empty|null))""",
    r"""(?:[\w'"#@./-]+ ){1,4}(?:was )?(?:not found|does not exist)\.?\Z|(?:your |the )?card (?:was )?declined""",
    r"参数(?:错误|无效|缺失|不)|无效的|缺少|.{0,12}(?:不能为空|格式不正确)|無効な|不正な|.{0,20}(?:は必須です|が不正です)",
)
BARE_STATUS = _any(
    r"(?:[\w'.-]+ ){1,5}(?:responded with|returned|answered|failed with|failed:)"
    r"(?: an?)?(?: status| HTTP| error)?(?: code)?:? "
    rf"(?:[45]\d\d(?: (?:{_REASON})|\W*\Z|:))",
    r"(?:Response status code does not indicate success|Unexpected (?:status|response)(?: code)?): [45]\d\d",
)
GOOD_NEWS = _any(r"(?:sent|created|found|saved|updated|deleted|added|resolved|fixed|recovered|done|ok|success|no)\b")

# Tools that run, search or read the user's own code, files and logs.
CODE_TOOL = re.compile(
    r"(?:^|_)(?:bash|sh|shell|zsh|powershell|terminal|cmd|command|repl|interpreter|python|ipython|jupyter|notebook"
    r"|pytest|tests?|lint|linter|compile|build|grep|rg|ripgrep|glob|cat|tail|git|logs?|sandbox|script|editor|patch"
    r"|diff|codebase|diagnostics|typecheck|javascript|js|npm|cargo)(?:_|$)"
    r"|^(?:read|view|edit|write|exec|execute|eval|run|ls|make)$"
    r"|(?:read|view|open|edit|search|show|get)_(?:\w+_)?files?(?:_|$)|file_(?:read|view)"
    r"|(?:run|exec|execute|eval|search)_code|code_(?:exec|run|search)"
)
MAY_HAVE_RUN = _any(
    r"timed?[ _-]?out|deadline|\b504\b|connection.?(?:reset|aborted|closed|lost)|hang up|超时|タイムアウト"
)
DOUBT = _any(
    r"err|fail|timed?.?out|unknown|pending|unavailable|exception|refus|abort|cancel|reset|disconnect|retry|again",
    r"\bnot\b|n't|unable|false|processing|超时|失败|错误|失敗|エラー|タイムアウト",
)
NO_ERROR = _any(r"""["']?\w*(?:error|fail\w*?)s?\w*["']?\s*[:=]\s*(?:null|none|false|0\b|\[\]|\{\}|""|'')""")
RETRY_AFTER = re.compile(
    r"""(?:retry[ _-]?after(_ms|-ms)?|(?:retry|try again) (?:in|after))["':= ]{1,5}"""
    r"""(\d{1,6}(?:\.\d{1,6})?) ?(ms|mil|m)?""",
    re.IGNORECASE,
)
