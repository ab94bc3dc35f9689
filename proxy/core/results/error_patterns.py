"""How libraries, clients, runtimes and services word a failure. Every pattern runs on a bounded text."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.IGNORECASE)


_TOOL = r"""['"`]?[\w.:-]{1,80}+['"`]?"""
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
_OVER_A_LIMIT = (
    r"(?:above|beyond|over|past|exceed\w{0,3}|(?:more|greater|larger) than) (?:its|their|the) (?:[\w']+ ){0,2}"
)

# An agent library's frame around an error. What follows is the error itself.
FRAME = _any(
    r"An error occurred while (?:running the tool|parsing tool arguments)\.?(?: Please try again[^.]{0,30}\.)?",
    rf"An? (?:unexpected )?error occurred while (?:invoking|executing|calling) (?:the )?(?:function|tool) {_TOOL}",
    rf"Error (?:executing|invoking|calling|running|in|from|while \w+) (?:the )?(?:MCP )?(?:tool|function)(?: {_TOOL})?"
    r"(?: with arguments (?s:.*?)[}'\"]:(?= \w+: ))?",
    r"Error executing request to team member '[^']{1,80}' with arguments (?s:.*?)\}:",
    r"(?:Unexpected error during MCP tool execution|MCP execution error):|Invoking `[^`]{1,200}` failed",
    r"(?:Error: )?Function failed\.(?: Exception:)?",
    rf"(?:Error: )?(?:The |MCP )?(?:Tool|Function)(?: call| execution)?(?: {_TOOL})? (?:failed|raised|errored)\b"
    r"(?: after \d+ attempts?)?",
    r"MCP error(?= -?\d)|Tool (?:execution |call )?error\b|<tool_use_error>|ToolException:"
    r"|I encountered an error(?::| while trying to use(?: the tool\. This was the error:)?)",
)
# What may stand before a frame, or between two.
LEAD = re.compile(r"[\s:.]*(?:Call id: \S{1,80}\n)?(?:Error:\s+)?")
# The same, where the library itself says what is wrong.
FRAMED_FAILURE = _any(rf"(?:Error: )?(?:MCP )?Tool(?: call| execution)?(?: {_TOOL})? (?:timed out|was cancell?ed)")
FRAMED_MISTAKE = _any(
    rf"(?:Error: )?(?:Requested )?(?:Tool|Function) {_TOOL} (?:was )?(?:not found|does not exist|is not available)",
    rf"(?:Error: )?{_TOOL} is not a valid tool",
    r"(?:Error: )?(?:Unknown (?:tool|function)|No such tool|Model tried to call unavailable tool)",
    r"(?:Error: )?(?:Invalid (?:JSON )?(?:input|arguments) for tool|Argument parsing failed)",
    rf"Error invoking tool {_TOOL} with kwargs|The tool call with name {_TOOL} is not part of",
    r"There are \S+ tool call arguments required|The tool call arguments are malformed|Missing required argument",
    r"'\w+' is a required property|[^\n]{1,200}+\n\nFailed validating '",
    r"\d+ validation errors?(?: for |:)|Input validation error",
    # Agno, CrewAI, smolagents and Google ADK.
    r"Error while (?:decoding|parsing) (?:function arguments|tool call)|The requested tool does not exist",
    r"Tool call limit reached|Failed to parse tool arguments|Tool arguments must be|the Action Input is not a valid",
    rf"Tool {_TOOL} has reached its usage limit|Tool execution blocked by hook|You tried to use the tool ",
    r"I tried reusing the same input|Arguments validation failed|Error in code parsing|Invalid call to tool",
    r"Argument (?:\S{1,80} )?(?:is not in the tool's input schema|has type '|is required)",
    r"Invoking `[^`]{1,200}` failed (?:due to argument|as the following mandatory|as no tool)",
    r"This tool call (?:requires confirmation|is rejected)",
    # An MCP server that could run the tool has its own session, so this one is the caller's.
    r"Error executing tool \w{1,80}: session not found",
)
# A library's counsel to the model, which says nothing of the error before it.
ADVICE = re.compile(
    r"\s(?:Please try again or (?:use|request to) another|Now let's retry: |You have called '\S+' with the same"
    r"|You could retry\b|Tool \S+ accepts these inputs: |The MCP server may be unreachable or)"
)
# An MCP client that has lost its server. Some of these come with a 400 or a 404.
LOST_SESSION = _any(
    r"session (?:is |was |has been )?(?:terminated|closed|lost|not (?:initiali[sz]ed|running|connected))\b",
    r"\bsession not found(?!:? ['\"]|: \w| for | with )|MCP session|(?:Closed|Broken)ResourceError",
    r"(?:no valid|Request: missing|invalid or (?:expired|missing)) session ID|Mcp-Session-Id|server not initiali[sz]ed",
    r"unhandled errors in a TaskGroup|request from a closed client|MCP (?:client|server) (?:is |was )?(?:not|disconn)",
)
# An MCP client's word that its transport is gone, as when a stdio server has died.
CLOSED_CONNECTION = _any(
    r"(?:connection|transport|stream|pipe|stdin)(?: is| was| has been)? closed|connection (?:to the server )?lost",
    r"\bnot connected|broken ?pipe|\bEPIPE|EndOfStream|(?:server|child) process (?:has )?(?:exited|died|terminated)",
)
# What a library appends to any error, whoever is at fault.
SUFFIXES = ("Please fix your mistakes.", "Please fix the error and try again.", "Fix the errors and try again.")
SUFFIX = re.compile(rf"\s(?:{'|'.join(map(re.escape, SUFFIXES))})\s*\Z")

# The start of a text that is an error, whatever follows.
OPENING = _any(
    r"Traceback \(most recent call last\)|Exception in thread |Unhandled exception|panic: |rpc error: ",
    r"Call id: \S{1,80}\nError:|(?:\[(?:error|fatal)\]|❌|⚠️?|🚫)",
    r"(?:(?:\w++ ){0,2}(?:error|exception|failure)|fatal|failed)(?: \d{3,5}| \[\w+\]| \([^)]{1,40}\))?(?::| -) ",
    r"(?:error|exception)(?:[:!.]|\Z)|(?:an? )?(?:\w++ )?error (?:has )?occurred|something went wrong",
    r"(?-i:(?:[\w$]{1,40}+(?:\.|::)){0,8}[\w$]{0,60}(?:Error|Exception|Timeout|Fault)(?:\$\w+"
    r"| \[\w+\]| \(\w+\))?(?:: |:?\s*\Z|\())",
    r"(?-i:[\w.]{1,80}\.(?:errors|exceptions)\.\w+: |(?:Errno|Net|Faraday)::\w+)",
    r"(?:\w{1,20}+ )?(?:failed|unable) to \w|could(?: not|n't) \w|error (?:while|during|when|[a-z]+ing) ",
    rf"(?:HTTP(?:/[\d.]+)?(?: error| status)?:? ?[45]\d\d\b|[45]\d\d:? (?:- )?(?:{_REASON}))",
    r"(?:Client|Server) error '[45]\d\d|[45]\d\d, message=|(?:Error|Status) code:? [45]\d\d|\[(?:Errno|WinError) -?\d",
    r"HTTPS?ConnectionPool\(|\('Connection (?:aborted|broken)|<urlopen error|curl: \(\d+\)|Cannot connect to host",
    r"(?-i:\d{1,2} [A-Z_]{6,20}: |(?:connect|read|write|getaddrinfo) E[A-Z_]{4,}|(?:Get|Post|Put) \"https?://)",
    r"dial tcp|upstream connect error|<_InactiveRpcError|\((?:psycopg2|sqlite3|pymysql)\.|ORA-\d{5}|SQLSTATE\[",
    # Erlang and Elixir, Rust, R and Haskell, Cocoa, PHP, then database and queue clients.
    r"\*\* \([\w.]{1,80}\) |\{(?::?error|'EXIT'),|thread '[^']{1,60}'(?: \(\d+\))? panicked",
    r"(?-i:Error in (?:[`$]|[\w.:]{1,60}\())|Error Domain=|cURL error \d|Error from server\b",
    r"Error [45]\d\d (?-i:[A-Z])",
    r"Failed after \d+ attempts|Can't reach database server|\[HTTP [45]\d\d\]|(?-i:\w+Exception with \w+Exception: )",
    r"ERROR \d{4} \(\w{5}\)|Code: \d+\. DB::|(?-i:[\w.]{1,60}(?:Error ?\{|_error\())|\[IBM\]\[CLI Driver\]",
    r"[^\s：:，。]{0,16}(?:错误|失败|异常|出错|エラー|失敗)[：:]",
)
STATUS = _any(
    r"(?:\bHTTP(?:/[\d.]+)?(?: error| status)?|status[ _]?(?:code)?|(?:error|response)(?: code)?"
    r"|responded with|returned"
    r"|answered|success|<title>|<h1>)"
    r"""['":= (]{0,4}([45]\d\d)\b(?![.,]\d)""",
    rf"\b([45]\d\d)[:,]? (?:- |\()?(?:{_REASON}|message=)|\[([45]\d\d)\]",
    r"https?://\S{1,300}: ([45]\d\d) |\bfailed\b[^\n]{0,200}: (40[0-9]|41[035]|42[29])\W*\Z",
)

# A broken tool, in words that a caller's mistake could be taken for.
OUTAGE_FIRST = _any(
    r"ENOTFOUND|no such host|host not found|name or service not known|Expecting value: line|Unexpected token '?<",
    r"invalid (?:json )?(?:response|character '<)|(?:unknown|internal) (?:server )?error|UnknownHost|bad connection",
    r"'NoneType' object|NullPointer|NullReference|Object reference not set|Cannot read propert|nil pointer|for nil",
    r"rate.?limit|too many (?:requests|clients|connections|open files)|quota|must be retried|-32603\b",
    r"index out of (?:range|bounds)|certificate|No module named|Cannot find module|is not defined|is not a function",
    r"(?:could not|cannot|can't|unable to|failed to) (?:connect|reach|resolve host|translate host|acquire|obtain)",
    r"CircuitBreaker|disk image|network-related|server was not found|TransferEncoding|IncompleteRead|protocol banner",
    r"host lookup|nxdomain|noproc|a nil value|SQLSTATE[=\[]08|too many (?:simultaneous|concurrent)|(?:soap|env):Server",
    r"cannot import name|cannot access local variable|(?:Import|UnboundLocal)Error|TNS:|ORA-0311[34]",
    r"JSONDecodeError|unsupported operand|(?:request|api|usage|daily).?limit.?exceeded|environment variable",
    rf"\b(?:{_SERVICE}|pool|queue|disk|model|worker)s? (?:\w+ ){{0,3}}{_OVER_A_LIMIT}capacity",
)
_PLAIN_MISTAKES = (
    r"\binvalid|validation (?:error|fail)|not (?:a )?valid|malformed|badly formed|out of range|can(?:not|'t) be blank",
    r"\bmust (?:not )?(?:be|have|match|contain|exceed|start|provide|specify|include|look)",
    r"too (?:long|short|large|small)",
    r"(?:is|are|field) required|missing \d* ?(?:required|param|arg|field)|required (?:param|arg|field)",
    r"unexpected keyword|does not match|could not (?:convert|be parsed|find)|cannot be (?:empty|null|negative|in the)",
    r"not.?found|no such (?!host)|does(?: not|n't) exist|couldn't find|unknown (?!error|host|reason"
    r"|exception)\w+:? ['\"]",
    r"unsupported|unrecogni[sz]ed|not (?:supported|recogni[sz]ed)|already (?:been )?(?:exists|taken|booked|in use)",
    r"unauthori[sz]ed|forbidden|(?:permission|access).?denied|not.?(?:allowed|permitted|authori[sz]ed)|was declined",
    r"insufficient.?(?:funds|balance|stock|perm)|bad.?request|syntax error|violates|(?:do not"
    r"|don't) have (?:permi|acce)",
    r"required property|fields? (?:is |are )?missing|param is missing|cannot unmarshal"
    r"|no enum constant|unique constraint",
    r"unprocessable|out_of_range|(?:user|card|payment) (?:\w+ )?(?:declined|rejected|denied)",
    r"(?:tool|function) (?:call|execution|use) (?:was )?(?:denied|rejected|not approved)",
    r"user doesn't want to (?:proceed|take this action)|interrupted by user|sibling tool call errored",  # Claude Code
    r"参数|不能为空|无效|不存在|未找到|找不到|格式不|格式错|必须|不合法|非法|无权|没有权限|权限不足|不足|不支持|缺少|不正确|有误",
    r"不正|無効|見つかりません|存在しません|必須|指定してください|入力してください|権限がありません|正しくありません",
)
MISTAKE = _any(
    *_PLAIN_MISTAKES,
    r"InvalidArg|IllegalArg|validation|ZodError|should (?:be|have|match)|\bunknown (?!error|host|reason|exception)\w",
    r"\bno \w+(?: \w+)? (?:with|named|found|match)|already|duplicate|unauthenticated|NoSuchTool"
    r"|declined|expected (?!error|exception|failure|EOF)\w|expired on",
    r"bad.?user.input|unprocessable|FAILED.?PRECOND|-3260[012]\b|-32700\b|not_in_channel|Argument\w*Exception",
    r"(?:Value|Range|Permission|Integrity|Cast|Format|Parse|Lookup)(?:Error|Exception)|格式|权限|入力|権限",
    # A refusal that names the rule or the state which forbids the request.
    rf"\b{_OVER_A_LIMIT}(?:capacity|balance|stock)|\b(?:cannot|can't) exceed|\bcan only\b",
    r"\b(?:needs?|has|have) to be (?!re)\w+ (?:before|first|when|to)\b|\bnot (?:logged in|authenticated)",
    r"\b(?:cannot|can't) \w+ an? (?:closed|cancell?ed|locked) "
    rf"(?!{_SERVICE}|socket|pool|file|stream|cursor|channel|session|client)",
)
_PLAIN_OUTAGES = (
    r"timed[ _-]?out|timeout (?:of|after|exceeded|expired|error|while|wait|acquir)|deadline.?exceeded|unreachable",
    r"overloaded|throttl|deadlock|socket hang|broken pipe|fetch failed|bad gateway|gateway time|internal.server.error",
    r"connection.{0,24}(?:error|refused|reset|closed|aborted|lost|fail|terminated)|lost connection|disconnected",
    r"(?:not|n't|unable to|failed to) (?:connect|reach|respond|be reached)|no (?:healthy|route to|space left|brokers)",
    r"E(?:CONN|TIMEDOUT|AI_AGAIN|(?:HOST|NET)UNREACH|PIPE)|try again (?:later|in|shortly)",
    r"max.{0,4} retries|out of memory",
    r"rate.?limit(?:ed|.{0,4}(?:exceeded|reached))|too many (?:requests|conn)|(?:quota|throughput).{0,30}exceeded",
    r"temporar(?:il)?y (?:unavailable|failure|down)|(?:down for|under(?:going)?) maintenance|circuit.{0,12}open",
    r"is (?:having|experiencing) an outage",
    r"(?:client|pool|session|channel|socket|loop) (?:is |has been |was )?(?:closed|exhausted)|unexpected EOF",
    r"no (?:leader|capacity)|(?:currently|still|is) (?:loading|starting|warming)|service.unavailable|shutting down",
    r"超时|不可用|繁忙|限流|频繁|无法连接|连接失败|连接被|维护中|稍后|内部错误|服务异常|系统异常|网络异常|系统错误",
    r"タイムアウト|接続でき|接続に失敗|利用できません|混み合|集中して|メンテナンス中|しばらく|時間をおいて|エラーが発生",
)
OUTAGE = _any(
    *_PLAIN_OUTAGES,
    r"time.?out|unavailable|maintenance|reconnect|(?:not|n't|failed to) (?:answer|start)"
    r"|not (?:executed|run|started)|is down",
    r"is locked|resource.?exhausted|crashed|连接|维护|接続|メンテナンス",
)
# With no plainer sign, these make an error the tool's. What has none of them is about the request.
MACHINERY = _any(
    rf"\b(?<!pull )(?<!merge )(?:{_SERVICE})s?\b",
    r"\b(?:socket|pool|disk|memory|dns|ssl|tls|proxy|driver|worker|queue|replica|node|shard|lock)s?\b",
    r"fail|abort|cancell?ed\W*\Z|unexpected|unhandled|internal|went wrong|error (?:has )?occurred|errno|panic|retry",
    r"busy|loading|recovery|offline|exhaust|capacity|closed|reset|refused|terminated|killed|EOF"
    r"|try again|configur|attribute|Traceback",
    r"(?:Type|Key|Index|Name|Runtime|OS|IO|Memory|Recursion|Operational|Assertion|Reference|ZeroDivision|Connect\w*"
    r"|Read|Protocol|Transport|Network|Server|SQL\w*|IllegalState|InvalidOperation)(?:Error|Exception)",
    r"失败|异常|失敗|障害",
)

# A whole short text that reports trouble, though nothing marks it as an error.
BARE_TROUBLE = _any(
    *_PLAIN_MISTAKES,
    *_PLAIN_OUTAGES,
    rf"\b(?:{_SERVICE})s? (?:is |are |was |has |seems |appears to be )?(?:currently |still )?"
    r"(?:unavailable|down\b|offline|busy|locked|not (?:available|reachable|ready)|failed|aborted|error)",
    r"(?:did not|didn't|failed to) (?:answer|respond|reply) (?:within|in|after)\b|bad connection|no such host",
    r"^(?:sorry|oops|cannot|can't|timeout\W*\Z|could not |terminated\Z|unexpected (?:token|end"
    r"|error)|unknown error|internal error)",
    r"^(?:\w+ ){1,2}failed(?::| with| because| due| after)|^(?:this operation was aborted|remote end closed)",
    r"^(?:\w+ ){0,2}(?:request|connect(?:ion)?|read|socket|query) timeout\W*\Z|^no module named '",
    r"^(?:unhandled errors in a TaskGroup|(?:MCP )?session (?:terminated|is not initiali[sz]ed)(?:\Z| before))",
    r"^(?:the client session is not running|server not initiali[sz]ed|attempted to send a request from a closed)",
    r"^(?:MCP library not available|Authentication failed for MCP server|maximum recursion depth exceeded)",
    r"^(?:temporary failure in name|name or service not known|expecting value: line 1|cannot read propert)",
    r"^(?:error \d+ connecting|object reference not set|division by zero|all connection attempts|time data ')",
    r"^'\w+' object (?:has no attribute|is not )|^[\w.]+\(\) (?:missing \d|got an unexpected|takes \d)",
    r"^(?-i:(?:[A-Z][a-z]+){1,4}(?:Available|Unavailable|Timeout|Exceeded))\Z|^[\w.]+ is not a function",
    r"^(?-i:[A-Z]\w+(?:::\w+)+: |IncompleteRead\()|\((?-i:[A-Z])[\w:]+Error\)\Z",
    r"(?:responded with|returned|answered|failed with|response code|status code|indicate success|unexpected status)"
    r"(?: an?)?(?: status| HTTP| error)?(?: code)?:? [45]\d\d(?: \(?(?:" + _REASON + r")|\W*\Z|:)",
)
# A short text that reports a success or a record, or quotes something, whatever else it says.
NOT_TROUBLE = _any(
    r"^(?:sent|created|found|saved|updated|deleted|added|resolved|fixed|recovered|done|ok|success|posted|closed|logged"
    r"|set|scheduled|queued|marked|note|translat\w+|summary|subject|title|answer|status|alert|incident|ticket|issue"
    r"|reminder|warning|tip|definition|result|latest|last|top|all|no (?!healthy|such|enum|route"
    r"|space|brokers|connection|module named))\b",
    r"^\W*\d{1,4}[-/:]\d|^[-*#>✅✓]|^[\w ]{0,24}#\d|^\d+ (?:[a-z]+ )?[a-z]+s\b|\bRFC \d|\bmeans\b",
    r"\b(?:fell|falling) back\b|\b(?:backup|fallback|cached?)\b.{0,24}\b(?:was used|instead)\b|\bserved from\b",
    r"succeeded|successfully|recovered|resolved\b(?! to)|\b(?:was|has been) (?:sent|created|saved|updated|posted)",
    r"已(?:创建|发送|保存|更新|完成|提交|恢复|记录)|成功|标题|翻译|常见问题|答：|(?:作成|送信|保存|更新|完了|登録|復旧)しました|件名|翻訳",
)
HTML_ERROR = _any(
    r"<(?:title|h1)>\s*(?:(?:Error |HTTP (?:Status |Error )?)?[45]\d\d\b[\w :.–-]{0,40}|[^<]{0,80}\| 5\d\d: [^<]{0,60}"
    rf"|(?:Application|Server|Runtime|Proxy|Database) Error[^<]{{0,30}}|Whitelabel Error Page|{_REASON})\s*<",
    r"<(?:title|h1)>Error establishing|<\w+:Body>\s*<\w+:Fault\b",
)

# With a sign of an outage, these say that a workspace tool itself broke. `backend:5432` is only a host.
NOT_RUN = _any(
    r"(?:sandbox|kernel|container|executor|backend|workspace|runner)(?![\w.-]*:\d|/)",
    r"not (?:executed|run)\b|沙箱|サンドボックス",
)
MAY_HAVE_RUN = _any(
    r"timed?[ _-]?out|deadline|\b504\b|connection.?(?:reset|aborted|closed|lost)|hang up|超时|タイムアウト"
)
DOUBT = _any(
    r"(?<![a-z])(?:err(?:or|no|code|msg|s?\b)|fail|unknown|pending|exception|refus|abort|cancel|reset\b|disconnect|retry)",
    r"\b(?:again|not|unable|false|processing|queued|wait|wrong|oops|sorry|unclear|unconfirmed|maybe|may have)\b|n't",
    r"in.progress|no (?:response|answer|reply)|(?-i:[a-z](?:Error|Exception))|失败|错误|异常|处理中|失敗|エラー|処理中",
)
NO_RECEIPT = re.compile(
    r"""<|\{(?:\s*["'](?:message|msg|detail|code)["']\s*:\s*(?:"[^"]*"|'[^']*'|[\w-]+)\s*,?)+\s*\}"""
)
SUCCESS = _any(
    r"\b(?:ok|success\w*|succeeded|done|paid|charged|created|completed?|confirmed|sent|saved|refunded|booked|placed)\b",
    r"\b(?:issued|updated|deleted|added|posted|submitted|scheduled|transferred|approved|accepted|processed|recorded)\b",
    r"成功|完了|しました|已(?:创建|发送|保存|更新|完成|提交|支付|退款)",
)
# Data, or an id on its own. Python prints no exception's message in these forms.
RECEIPT = re.compile(r"""\{|\[\s*[{"'\d]|(?:true|True)\Z|(?=\S*\d)(?=\S*[A-Za-z#])[\w#:/.-]+\Z""")
# Python's quotes, as around a KeyError's key. What is in them was never said by the tool.
PYTHON_QUOTED = re.compile(r"(?<!\w)b?'[^']*'")
# A field that is empty or false, such as "failure_code": null, unless it is the verdict itself.
NOTHING_TO_REPORT = _any(
    r"""["']?\b(?!(?:ok|success|paid|charged|approved|confirmed)\b)\w+["']?\s*[:=]\s*"""
    r"""(?:null|none|false|0\b|\[\]|\{\}|""|'')"""
)
RETRY_AFTER = re.compile(
    r"""(?:retry[ _-]?after(_ms|-ms)?|(?:retry|try again) (?:in|after))["':= ]{1,5}"""
    r"""(\d{1,6}(?:\.\d{1,6})?) ?(ms|mil|m)?""",
    re.IGNORECASE,
)
