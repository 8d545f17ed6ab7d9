/* A fold's record, which each thread has as `record`. ir/folds.py has the method. */
enum { LEVEL, SUMS, SPECIAL = SUMS + 3, WORDS = 6 };

typedef union { f64 number; u64 bits; } Word;

#define SIGN ((u64)1 << 63)

{% if fold == "largest" %}
#define MERGE(other) { record[SUMS] = (other)[SUMS] > record[SUMS] ? (other)[SUMS] : record[SUMS]; }
{% else %}
#define RAISE_TO(level) for (int moves = 0; record[LEVEL] < (level); moves++) { \
    record[SUMS + 2] = record[SUMS + 1], record[SUMS + 1] = record[SUMS], record[SUMS] = 0; \
    record[LEVEL] = moves == 2 ? (level) : record[LEVEL] + 1; }

#define MERGE(other) { \
    RAISE_TO((other)[LEVEL]) \
    const u64 gap = record[LEVEL] - (other)[LEVEL]; \
    for (int bin = 0; bin < 3; bin++) \
        record[SUMS + bin] += (u64)bin >= gap ? (other)[SUMS + bin - gap] : 0; \
    record[SPECIAL] |= (other)[SPECIAL]; }
{% endif %}

/* Leaves the whole group's fold in the record of its first thread. */
#define MERGE_GROUP() \
    SHARED u64 shared[THREADS * WORDS]; \
    for (int half_ = THREADS / 2; half_; half_ /= 2) { \
        for (int word = 0; THREAD >= half_ && THREAD < 2 * half_ && word < WORDS; word++) \
            shared[WORDS * THREAD + word] = record[word]; \
        BARRIER(); \
        if (THREAD < half_) \
            MERGE(shared + WORDS * (THREAD + half_)) \
    }
{% if type is defined %}

    {% if fold == "largest" and type == "f64" %}
#define TAKE(term) { \
    Word word; \
    word.number = term + 0.0; \
    const u64 key = term != term ? ~(u64)0 : word.bits & SIGN ? ~word.bits : word.bits | SIGN; \
    record[SUMS] = key > record[SUMS] ? key : record[SUMS]; }
    {% elif fold == "largest" %}
#define TAKE(term) { \
    const u64 key = (u64)term{{ " ^ SIGN" if type == "i64" else "" }}; \
    record[SUMS] = key > record[SUMS] ? key : record[SUMS]; }
    {% elif type == "f64" %}
#define TAKE(term) { \
    Word word; \
    word.number = term; \
    const u64 exponent = word.bits >> 52 & 2047, level = exponent < 32 ? 2 : (exponent + 28) / 30; \
    if (exponent == 2047) \
        record[SPECIAL] |= term != term ? 3 : term > 0 ? 1 : 2; \
    else { \
        RAISE_TO(level) \
        word.bits = (1023 + 30 * (35 - record[LEVEL])) << 52; \
        f64 rest = term * word.number; \
        for (int bin = 0; bin < 3; bin++) { \
            const f64 slice = rint(rest); \
            record[SUMS + bin] += (u64)(i64)slice; \
            rest = (rest - slice) * 1073741824.0; \
        } \
    } }
    {% else %}
#define TAKE(term) record[SUMS] += (u64)term
    {% endif %}
{% endif %}
