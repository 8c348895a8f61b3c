import pytest

from lmtui.interpret.agreement import cluster, judge

CAPITAL = "What is the capital of France?"
PORT = "[database]\nport = 5433\n# it was 5432\n\nWhich port does the database listen on?"
BROTHER = "Maren left Paris. Her brother lives in Lyon. Where does her brother live?"


def group(answers, question, agreement):
    return cluster(len(answers), judge(answers, question, agreement))


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (CAPITAL, "Paris", "Sure! The capital of France is Paris. It lies on the Seine."),
        (CAPITAL, "The answer is:\n\n**Paris**", "paris."),
        ("How many?", "There are 1,200.", "1200.0"),
        ("How many legs?", "Eight legs.", "8"),
        ("Is it red?", "Yes, it is red.", "Yes. Of course."),
        ("Which is larger, Paris or Lyon?", "Paris", "Paris is larger."),
        (BROTHER, "He has a flat in Lyon, a big city.", "Her brother currently resides in Lyon."),
        (
            "Who wrote it?",
            "Jane Austen penned that novel.",
            "The author is Jane Austen, I believe.",
        ),
        ("When did it open?", "The doors first opened in 1921.", "That happened back in 1921."),
        ("首都はどこ", "東京", "東京です。"),
    ],
)
def test_answers_that_agree(question, first, second):
    assert group([first, second], question, "words") == [[0, 1]]


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (CAPITAL, "The capital of France is Paris.", "The capital of France is Lyon."),
        (CAPITAL, "It is Paris.", "It isn't Paris."),
        (CAPITAL, "Paris, a large and lovely old city.", "Lyon, a large and lovely old city."),
        (CAPITAL, "The capital of France is", "The capital of France is Lyon."),
        ("When?", "It opened its doors in 1921.", "It opened its doors in 1912."),
        ("What is 2 - 5?", "-3", "3"),
        ("Is it 3 or 4?", "It is 3.", "It is 4."),
        ("Is it red?", "Yes, it is red.", "No, it is red."),
        ("Is Paris larger than Lyon?", "Paris is larger than Lyon.", "Lyon is larger than Paris."),
        (PORT, "The database listens on port 5433.", "The database listens on port 5432."),
        (PORT, "It is 5433.", "It is not 5433."),
        (PORT, "5433, and not 5432.", "5432, and not 5433."),
        (BROTHER, "He has a flat in Lyon.", "He has a flat in Paris."),
        ("How far is it?", "It is 5 km away.", "About 5 miles."),
        ("How many live there?", "3 million.", "3"),
        ("When did it open?", "On March 3, 1921.", "It was on April 3, 1921."),
        ("When did it open?", "On March 3, 1921.", "On March 3, 1922."),
        ("Which city held it?", "Paris held it in 1924.", "Lyon held it in 1924."),
        ("Why did it close?", "It burnt down in 1921.", "It went bankrupt in 1921."),
        ("Where is the key?", "Maren left it in the drawer.", "Maren left it on the table."),
        ("Pick A or B.", "A", "B"),
        ("Which sign?", "+", "-"),
    ],
)
def test_answers_that_differ(question, first, second):
    assert group([first, second], question, "words") == [[0], [1]]


def test_one_number_in_seven_sentences_is_one_group():
    answers = [
        "The database listens on port 5433.",
        "It is configured to accept connections on 5433, which is unusual for PostgreSQL.",
        "Looking at the file, I can see that the setting is `port = 5433`.",
        "Your server uses TCP port 5433 instead of the default 5432.",
        "Let me check the settings. They give 5433.",
        "Clients should connect to 5433 on the specified port number.",
        "Currently that would be 5433, not 5432.",
        "The database listens on port 5432.",
    ]
    assert group(answers, PORT, "words") == [[0, 1, 2, 3, 4, 5, 6], [7]]


def test_a_bare_number_shows_that_a_number_was_asked_for():
    answers = ["Le serveur écoute sur 5433.", "Il faut se connecter au 5433.", "5433"]
    assert group(answers, "Quel port ?", "words") == [[0, 1, 2]]


def test_a_vague_answer_does_not_join_two_that_differ():
    assert group(["York", "New York", "York Minster"], "Where?", "words") == [[0, 1], [2]]


def test_the_other_rules():
    answers = ["2 + 2 = 4", "So the answer is 4.", "so answer is 4", "14"]
    assert group(answers, "", "number") == [[0, 1, 2], [3]]
    assert group(answers, "", "exact") == [[0], [1, 2], [3]]
