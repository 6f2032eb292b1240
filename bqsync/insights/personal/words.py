"""What a column's name says of its values, and common names of people in many languages."""

import re

from bqsync.model.schema import Path

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_PEOPLE = (
    "customer|cust|user|client|person|people|employee|emp|staff|patient|member|contact|owner|author"
    "|recipient|sender|holder|cardholder|passenger|guest|student|driver|manager|agent|buyer|payer"
    "|payee|beneficiary|spouse|mother|father|parent|doctor|teacher|applicant|candidate|subscriber"
    "|lead|tenant|donor|rider|reviewer|assignee|kin|billing|shipping|profile"
)
# Each is searched for as whole words, in a name spelt in lower case with underscores.
_HINTS = {
    "email": "e_?mails?|e_?mail_?addr(ess)?|mail|correo|courriel",
    "phone": "(tele|cell|home|work|mobile)?_?phones?(number|no|num)?|tel|telno|mobile|cell|fax"
    "|msisdn|whatsapp|telefon[eo]?|telefonnummer|handy|celular|movil|mob|caller|callee",
    "name": "(first|last|given|family|middle|maiden|full|legal|sur|fore|nick|f|l)_?(names?|nm)"
    "|vorname|nachname|prenom|apellidos?|cognome|sobrenome|achternaam|voornaam|cardholder"
    f"|name_on_card|({_PEOPLE})_?(names?|nm)",
    "any name": "names?|nom|nombre|nome|naam|first|last|given|family|by|" + _PEOPLE,
    "address": "(street|home|mailing|postal)?_?addr(ess(es)?)?(line)?|street|strasse|adresse"
    "|anschrift|direccion|indirizzo|endereco|adres|calle|rue|residence",
    "birth_date": "dob|d_o_b|birth|birth_?(date|day|dt)|dateofbirth|bday|bdate|born|geburtsdatum"
    "|geburtstag|naissance|nacimiento|nascimento|nascita|geboortedatum",
    "card": "(credit|debit)_?card|card_?(number|num|no)|cc_?(number|num|no)|ccn|pan",
    "iban": "iban|bank_?account|bank_acct",
    "national_id": "ssn|social_?security|social_insurance|national_?(id|insurance|identity)|nino"
    "|ni_number|sin|tax_?id|taxpayer|itin|tin|passport|drivers?_?licen[cs]e|dni|nie|nif|cpf|curp"
    "|pesel|bsn|aadhaa?r|nric|personnummer|codice_fiscale|steuer_?id|nhs_number|nir|gov(ernment)?_id"
    "|citizen_id|id_card",
    "ip": "ip|ips|ipv|ip_?addr(ess)?|remote_addr|clientip",
    "credentials": "pass_?(word|wd|phrase)|pwd|pw|secret|api_?key|private_key|access_key"
    "|credentials?|(access|refresh|auth|api|session|reset|bearer|oauth)_?token|^token|cvv|cvc|otp"
    "|passwort",
    # The last word shows that the column says something about the value, and does not hold it.
    "about": "(type|kind|count|cnt|status|flag|verified|valid|length|len|format|source|provider"
    "|domain|country|city|state|region|brand|model|os|version|method|category|policy|strength"
    "|algorithm|enabled|at|ts|time|expiry|expires|updated|changed|place|weight|rate|template"
    "|subject|campaign|carrier|plan|score|attempts|total|amount|price)$|^(is|has|num|n)",
    "key": "(id|key|uuid|sk|fk|pk|ref|code|sku|no|number|num|nr)$",
    "measure": "amount|total|price|cents|micros|bytes|size|count|balance|revenue|time|timestamp|ts"
    "|epoch|at|ms|population|views|hash|seq|imei|ean|upc|gtin|isbn|barcode|tracking|serial",
    "thing": "city|town|county|state|country|region|place|airport|station|street|product|item|brand"
    "|company|vendor|supplier|manufacturer|store|shop|school|team|model|title|category|campaign"
    "|font|colou?r|project|pet|hotel|organi[sz]ation|org|merchant|file|host|table|event|plan",
    "event": "created|updated|modified|founded|established|released?|published|built|opened|hired?"
    "|issued?|start|end|order|event|observ(ed|ation)|recorded|manufactured?|incorporat(ed|ion)"
    "|installed|constructed|construction|launch(ed)?|trade|filed|joined|effective|acquired|period"
    "|^date$|^day$|^month$|^year$",
    "bare name": "^(name|nom|nombre|nome|naam|display_name)$",
    "street": "(street|strasse|calle|rue)(_name)?$",
    "routing": "routing|aba|siren",
    "version": "version|ver|build|release|firmware|oid|section|netmask|mask",
    "people": f"({_PEOPLE})s?|persons|accounts",
}
_COMPILED = {hint: re.compile(f"(?:^|_)(?:{words})(?:_|$)") for hint, words in _HINTS.items()}
# A field with such a name is what its record's name says, as in `phone.number`.
_VAGUE = re.compile(
    r"value|values|number|num|text|raw|line|element|item|list|primary|home|work|date"
)


def hints(path: Path) -> frozenset[str]:
    """Return what a column's name suggests.

    >>> sorted(hints(("billingPhone2",)) & {"phone", "email"})
    ['phone']
    """
    words = [_spelt(name) for name in path]
    name = words[-1]
    is_part = name in ("first", "last", "given", "family", "middle", "full")
    if len(words) > 1 and is_part and words[-2].endswith("name"):
        name += "_name"
    elif len(words) > 1 and (name == "name" or _VAGUE.fullmatch(name)):
        name = f"{words[-2].removesuffix('s') if name == 'name' else words[-2]}_{name}"
    return frozenset(hint for hint, pattern in _COMPILED.items() if pattern.search(name))


def _spelt(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


# Names that are also common words or well-known places are left out.
GIVEN_NAMES = """
aaron abdul abdullah abigail adam aditya adrian adriana agnieszka ahmad ahmed aiko aisha akira alan
albert alberto alejandra alejandro aleksandr alessandro alessia alex alexander alexandra alexandre
alexei alexis alfonso ali alice alicia alison allison amanda amara amelia amina amir amit amy ana
ananya anastasia anders andre andrea andreas andrei andrew andrzej andré angela anil anita anja
anjali ann anna anne anthony antoine anton antonio arjun arthur ashley astrid ava ayesha ayşe
barbara beatriz ben benjamin bernard beth betty björn bob brandon brenda brian bruce bruno bryan
camila camille carl carla carlos carmen carol caroline carolyn catherine charles charlie chiara
chidi chinedu chloe chloé chris christian christina christine christopher claire clara claudia
connor craig cristina cynthia daniel daniela danielle dave david deborah debra deepak denise dennis
derek diana diane diego dmitri dmitry donald donna dorothy douglas dylan eduardo edward elena elif
elijah elizabeth ella ellen emeka emil emily emma emre enrique eric erik erin ethan eva eve evelyn
fatima fatma federico felipe felix fernanda fernando finn fiona francesca francesco francisco frank
françois fred freya gabriel gabriela gary george gerald giorgio giovanni giulia giuseppe gloria
grace greg gregory greta guillaume gustavo hana hannah hans harold harry haruto hassan heather heidi
helen helena helga henrik henry hiroshi hugo hussein ian ibrahim igor imran ines ingrid irene irina
isaac isabel isabella isabelle ivan jack jacob jacqueline jacques jakub james jamie jan jane janet
janice jason javier jean jeff jeffrey jennifer jens jeremy jerry jesse jessica jill jim joan joanna
joao joe johan johanna johannes john jonas jonathan jorge jose josef joseph joshua josé joyce joão
juan judith judy julia julian julie julien justin jürgen karen karim karin karl katarzyna kate
katherine kathleen kathryn katie keith kelly kenji kenneth kevin khalid kimberly klaus kofi
krzysztof kwame kyle lakshmi larry lars laura lauren laurent lawrence layla lea leah leila lena leo
leon leonardo liam linda lisa lorenzo louis louise luca lucas lucia lucy lucía luis luisa lukas luke
léa magdalena manon manuel marc marco marcus margaret maria mariam mariana marie marilyn mario mark
marta martha martin mary maría mateo matteo matthew matthias maya megan mehmet mei melissa mia
michael michel michelle miguel mike mikhail mohamed mohammad mohammed monica monika muhammad mustafa
nadia nancy naomi natalia natalie natasha nathan neha ngozi nicholas nicolas nicole niklas nikolai
nils nina noah nora olga oliver olivia olivier omar oscar pablo pamela paolo patricia patrick paul
paula paulo pavel pedro peter petra philip philippe pierre piotr pooja priya rachel rafael rahul raj
rajesh ralph ravi raymond rebecca ricardo richard rita robert roberto rodrigo roger rohan ronald
rosa russell ruth ryan sabine sakura sam samantha samuel sandra sanjay sara sarah scott sean
sebastian sergei sergio sharon shirley silvia simon simone siobhan sofia sophia sophie stefan
stefano stephanie stephen steve steven sunil susan susanne sven svetlana takashi tanya tariq tatiana
teresa terry theresa thomas tiago tiffany tim timothy tina tobias todd tom tomas tomasz tony tyler
ursula valentina valerie vanessa veronica victor vikram vincent vladimir walter wayne wei wendy
william wolfgang xavier yasmin youssef yuki yusuf zachary zainab zeynep zoe
""".split()  # noqa: SIM905
SURNAMES = """
adams adeyemi ahmed ali allen almeida alvarez alves andersen anderson andersson bailey baker bakker
banerjee barnes bauer becker bell bennett bernard bianchi brooks brown campbell carter carvalho
castillo castro chan chang chavez chen cho choi clark clarke cohen collins colombo cooper costa cox
cruz das davies davis demir diallo diaz dubois dupont durand díaz edwards eriksson esposito evans
fernandes fernandez fernández ferrari ferreira fischer fisher flores foster garcia garcía gomes
gomez gonzales gonzalez gonzález graham gupta gutierrez gómez haddad hansen harris hassan hernandez
hernández hoffmann howard huang hughes hussain ito ivanov ivanova iyer jackson jansen janssen
jenkins jensen jimenez johansson johnson jones jung kang karlsson kato kaur kaya kelly khan kim
kobayashi koch kowalska kowalski kumar kuznetsov larsen larsson laurent lee lefebvre leroy lewis li
lim lin liu lopez lópez martin martinez martins martínez mehta mendoza mensah meyer miller mitchell
moore morales moreau moreno morgan morris mueller murphy murray mwangi myers müller nair nakamura
nelson nguyen nielsen nilsson novak nowak o'brien o'connor okafor okonkwo oliveira olsen ortiz
parker patel pereira perez perry petersen peterson petit petrov pham phillips popov powell pérez
rahman ramirez ramos rao reddy reed reyes ricci richardson richter rivera roberts robinson rodrigues
rodriguez rodríguez rogers romano romero ross rossi ruiz russo sanchez sanders santos sato schmidt
schmitt schneider schulz scott shah sharma silva singh smirnov smith sousa souza stewart sullivan
suzuki sánchez takahashi tanaka taylor thomas thompson torres tran turner vargas verma visser vries
wagner walker walsh wang ward watanabe watson weber williams wilson wong wright wu xu yamamoto yang
yilmaz y\u0131lmaz zhang zhao zhou
""".split()  # noqa: SIM905
