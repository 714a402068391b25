/* Cuts PTX into tokens, one ahead of the parser, and reads its literals. */
#include "sim/parse/parser.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>

enum { LONGEST_TOKEN = 1 << 16, LONGEST_QUOTE = 60 };

void sim_syntax_error(const PtxParser *parser, const char *format, ...) {
    Text cause = {.context = parser->context};
    va_list arguments;
    va_start(arguments, format);
    text_format_list(&cause, format, arguments);
    va_end(arguments);
    context_fail(parser->context, ERROR_SIMULATION, NULL, "PTX line %d: %s", parser->token.line,
                 text_string(&cause));
}

void sim_expected(const PtxParser *parser, const char *what) {
    Token found = parser->token;
    if (found.kind == TOKEN_END)
        sim_syntax_error(parser, "expected %s, but the text ends", what);
    sim_syntax_error(parser, "expected %s, not `%.*s`", what, MINIMUM(found.length, LONGEST_QUOTE),
                     found.text);
}

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static bool is_word_letter(char letter) {
    return ((letter | ' ') >= 'a' && (letter | ' ') <= 'z') || is_digit(letter) || letter == '_' ||
           letter == '$' || letter == '.';
}

static void skip_blanks(PtxParser *parser) {
    const char *at = parser->cursor, *comment_end = at;
    for (; *at; at++) {
        parser->line += *at == '\n';
        if (at < comment_end || *at == ' ' || (*at >= '\t' && *at <= '\r'))
            continue;
        if (at[0] != '/' || (at[1] != '/' && at[1] != '*'))
            break;
        comment_end = at[1] == '/' ? at + strcspn(at, "\n") : strstr(at + 2, "*/");
        if (!comment_end)
            sim_syntax_error(parser, "a comment is never closed");
        comment_end += at[1] == '*' ? 2 : 0;
    }
    parser->cursor = at;
}

/* A directive ends at the next dot, since `.reg.b32` is two. */
static const char *end_of_word(const char *at) {
    char last = *at == '.' ? '.' : 0;
    for (at++; *at != last && (is_word_letter(*at) || (at[0] == ':' && at[1] == ':'));)
        at += *at == ':' ? 2 : 1;
    return at;
}

static const char *end_of_number(const char *start) {
    const char *end = end_of_word(start);
    bool is_decimal = start + strspn(start, "0123456789.") == end - 1;
    return is_decimal && (end[-1] | ' ') == 'e' && (*end == '-' || *end == '+') ? end_of_word(end)
                                                                                : end;
}

static const char *end_of_string(const PtxParser *parser, const char *at) {
    for (at++; *at != '"'; at += at[0] == '\\' && at[1] ? 2 : 1)
        if (!*at || *at == '\n')
            sim_syntax_error(parser, "a string is never closed");
    return at + 1;
}

Token sim_next_token(PtxParser *parser) {
    Token taken = parser->token;
    skip_blanks(parser);
    const char *start = parser->cursor, *end = start + (*start != 0);
    TokenKind kind = *start ? TOKEN_SIGN : TOKEN_END;
    if (is_digit(*start)) {
        kind = TOKEN_NUMBER;
        end = end_of_number(start);
    } else if (is_word_letter(*start) || *start == '%') {
        kind = TOKEN_WORD;
        end = end_of_word(start);
    } else if (*start == '"') {
        kind = TOKEN_STRING;
        end = end_of_string(parser, start);
    }
    if (end - start > LONGEST_TOKEN)
        sim_syntax_error(parser, "a word is longer than %d bytes", LONGEST_TOKEN);
    parser->token = (Token){kind, start, (int)(end - start), parser->line};
    parser->cursor = end;
    return taken;
}

bool sim_token_is(Token token, const char *text) {
    return token.text[0] == text[0] && strncmp(token.text, text, token.length) == 0 &&
           !text[token.length];
}

bool sim_accept(PtxParser *parser, const char *text) {
    bool is_next = sim_token_is(parser->token, text);
    if (is_next)
        sim_next_token(parser);
    return is_next;
}

void sim_expect(PtxParser *parser, const char *text) {
    if (!sim_accept(parser, text))
        sim_expected(parser, context_format(parser->context, "`%s`", text));
}

Token sim_expect_word(PtxParser *parser) {
    if (parser->token.kind != TOKEN_WORD)
        sim_expected(parser, "a name");
    return sim_next_token(parser);
}

char *sim_token_text(const PtxParser *parser, Token token) {
    return memcpy(NEW_ARRAY(parser->context, char, token.length + 1), token.text, token.length);
}

const char *sim_parse_string(PtxParser *parser) {
    if (parser->token.kind != TOKEN_STRING)
        sim_expected(parser, "a string");
    Token token = sim_next_token(parser);
    char *string = NEW_ARRAY(parser->context, char, token.length), *out = string;
    for (const char *at = token.text + 1; at < token.text + token.length - 1; out++) {
        int digits = *at == '\\' ? (int)strspn(++at, "01234567") : 0;
        if (!digits)
            *out = *at++;
        for (int digit = 0; digit < MINIMUM(digits, 3); digit++)
            *out = (char)(*out * 8 + (*at++ - '0'));
    }
    return string;
}

static Number read_magnitude(const PtxParser *parser) {
    const char *text = parser->token.text, *end = text + parser->token.length;
    int prefix = text[0] == '0' && end - text > 2 ? text[1] | ' ' : 0;
    Number number = {.is_float = prefix == 'f' || prefix == 'd',
                     .float_bits = prefix == 'f' ? 32 : 64};
    char *stop;
    errno = 0;
    if (number.is_float || prefix == 'b')
        number.bits = strtoull(text + 2, &stop, number.is_float ? 16 : 2);
    else
        number.bits = strtoull(text, &stop, 0);
    if (!number.is_float && (*stop == '.' || (*stop | ' ') == 'e'))
        number = (Number){true, 64, bits_of_double(strtod(text, &stop))};
    else if (errno || (number.is_float && end - text != 2 + number.float_bits / 4))
        stop = (char *)text;
    if (stop + (*stop == 'U') != end)
        sim_expected(parser, "a well-formed number");
    return number;
}

Number sim_parse_number(PtxParser *parser) {
    bool is_negative = sim_accept(parser, "-");
    if (parser->token.kind != TOKEN_NUMBER)
        sim_expected(parser, "a number");
    Number number = read_magnitude(parser);
    sim_next_token(parser);
    if (is_negative)
        number.bits =
            number.is_float ? number.bits ^ 1ull << (number.float_bits - 1) : -number.bits;
    return number;
}

int64_t sim_parse_integer(PtxParser *parser, int64_t low, int64_t high) {
    Number number = sim_parse_number(parser);
    int64_t value = (int64_t)number.bits;
    if (number.is_float || value < low || value > high)
        sim_syntax_error(parser, "expected an integer from %lld to %lld", (long long)low,
                         (long long)high);
    return value;
}
