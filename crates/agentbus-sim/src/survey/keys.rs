//! The keys of SurveyJS that are not read, by what leaving them out would do.

/// These change what is asked, of whom, or what counts as an answer.
pub(super) const REFUSED: &str = "\
    visibleIf enableIf requiredIf resetValueIf setValueIf setValueExpression readOnly validators \
    defaultValue defaultValueExpression bindings valueName triggers calculatedValues \
    choicesFromQuestion choicesByUrl choicesVisibleIf choicesEnableIf choicesLazyLoadEnabled \
    allowCustomChoices minValueExpression maxValueExpression maskType maskSettings \
    columnsVisibleIf rowsVisibleIf cells eachRowUnique randomizeCategory maxTextLength \
    maxCommentLength maxOthersLength isCommentRequired";

/// These only change how a browser shows the survey, or stores what it is told. Each question is
/// asked alone, so their order is among them.
pub(super) const IGNORED: &str = "\
    $schema sjsVersion surveyId surveyPostId surveyShowDataSaving cookieName partialSendEnabled \
    regionalFormat logo logoWidth logoHeight logoFit logoPosition autoFocusFirstQuestion \
    autoFocusFirstError focusFirstQuestionAutomatic completedHtml completedBeforeHtml \
    completedHtmlOnCondition loadingHtml showNavigationButtons navigationButtonsLocation \
    showPrevButton showTitle showPageTitles showCompletePage showCompletedPage navigateToUrl \
    navigateToUrlOnCondition questionOrder questionsOrder randomize matrixDragHandleArea \
    showPageNumbers showQuestionNumbers questionTitleLocation questionDescriptionLocation \
    questionErrorLocation questionTitleWidth showProgressBar progressBarLocation progressBarType \
    progressBarShowNavigationText progressBarShowPageNumbers progressBarShowPageTitles \
    progressBarNavigationTextLocation progressBarInheritWidthFrom showTOC tocLocation \
    tocItemComponent mode storeOthersAsComment autoAdvanceEnabled autoAdvanceAllowComplete \
    goNextPageAutomatic clearInvisibleValues checkErrorsMode validateVisitedEmptyFields \
    textUpdateMode autoGrowComment allowResizeComment commentAreaRows startSurveyText pagePrevText \
    pageNextText completeText previewText editText requiredMark requiredText questionStartIndex \
    questionTitlePattern questionTitleTemplate firstPageIsStartPage firstPageIsStarted isSinglePage \
    questionsOnPageMode showPreviewBeforeComplete previewMode showTimer timeLimit timeLimitPerPage \
    timerLocation timerInfoMode showTimerPanel widthMode gridLayoutEnabled gridLayoutColumns \
    fitToContainer headerView backgroundImage backgroundImageFit backgroundImageAttachment \
    backgroundOpacity showBrandInfo navigationTitle navigationDescription allowAdaptiveActions \
    innerIndent state useDisplayValuesInDynamicTexts width minWidth maxWidth colSpan \
    effectiveColSpan startWithNewLine indent page titleLocation descriptionLocation showNumber \
    hideNumber correctAnswer clearIfInvisible requiredErrorText errorLocation renderAs \
    commentPlaceholder defaultDisplayValue inputSize autocomplete minErrorText maxErrorText \
    stepErrorText inputTextAlignment placeholder placeHolder dataList cols autoGrow allowResize \
    acceptCarriageReturn hideIfChoicesEmpty separateSpecialChoices otherPlaceholder otherErrorText \
    colCount allowClear showClearButton itemComponent textWrapEnabled searchEnabled searchMode \
    inputFieldComponent showSelectAllItem hasSelectAll selectAllText valuePropertyName \
    hideSelectedItems closeOnSelect valueTrue valueFalse swapOrder displayMode useTitleAsLabel \
    rateType scaleColorMode rateColorMode displayRateDescriptionsAsExtremeItems \
    rateDescriptionLocation columnMinWidth showHeader verticalAlign alternateRows rowTitleWidth \
    eachRowRequired isAllRowRequired hideIfRowsEmpty cellComponent";
